"""The latest word of the kubelet and of Slurm on who was given which device."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from stepwatch.daemon.owners import pods
from stepwatch.daemon.owners.assignments import Assignment, pod_allocation
from stepwatch.daemon.owners.device_ids import from_kubernetes
from stepwatch.daemon.owners.kubelet import list_pod_devices
from stepwatch.daemon.owners.slurm import MappingFolder
from stepwatch.daemon.settings import Settings
from stepwatch.records.devices import Source

# Owners outlast a restart of the kubelet, but not an outage in which pods come and go.
KEEP_SECONDS = 60.0

_Answer = tuple[list[Assignment], list[str]]  # with what was wrong in it


class AssignmentSource:
    """One source of assignments. While its path does not exist it has no health either: that is no error."""

    def __init__(self, name: str, read: Callable[[Path, Settings], _Answer]) -> None:
        self.assignments: list[Assignment] = []
        self.source: Source | None = None
        self._name = name
        self._read = read
        self._errors = 0
        self._read_at: float | None = None

    def poll(self, path: Path | None, settings: Settings) -> None:
        if self._read_at is not None and time.monotonic() - self._read_at > KEEP_SECONDS:
            self.assignments = []
        if path is None or not os.path.exists(path):
            self.source = None
            return
        try:
            self.assignments, problems = self._read(path, settings)
        except PermissionError:
            self._report("no_permission", f"Let the daemon's user open {path}.")
        except (OSError, ValueError) as error:
            reason = "no_answer" if isinstance(error, OSError) else "bad_answer"
            self._report(reason, f"{path}: {getattr(error, 'strerror', None) or error}")
        else:
            self._read_at = time.monotonic()
            self._report(*(("bad_file", problems[0]) if problems else ("", "")))

    def _report(self, reason: str, remedy: str) -> None:
        self._errors += bool(reason)
        self.source = Source(self._name, not reason, reason, remedy, self._errors, sampled_at=self._read_at)


class AssignmentSources:
    def __init__(self) -> None:
        self._kubelet = AssignmentSource("kubelet", _ask_kubelet)
        self._slurm = AssignmentSource("slurm", _read_slurm)

    def poll(self, settings: Settings) -> None:
        self._kubelet.poll(settings.kubelet_socket, settings)
        self._slurm.poll(settings.slurm_mapping_dir, settings)

    @property
    def assignments(self) -> list[Assignment]:
        return self._kubelet.assignments + self._slurm.assignments

    @property
    def sources(self) -> list[Source]:
        return [source for source in (self._kubelet.source, self._slurm.source) if source]


def _ask_kubelet(path: Path, settings: Settings) -> _Answer:
    links, assignments = pods.log_links(settings.container_log_dir), []
    for name, resource, device_id in list_pod_devices(path):
        if device := from_kubernetes(resource, device_id):
            since, run = pods.latest_start(name, links) or (None, "")
            assignments.append(Assignment(device, pod_allocation(*name), since, run))
    return assignments, []


def _read_slurm(path: Path, settings: Settings) -> _Answer:
    folder = MappingFolder(path, settings.slurm_gpu_numbering)
    return folder.assignments, folder.problems
