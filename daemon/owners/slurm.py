"""Reads the folder in which Slurm's prolog says which job has which device.

As for dcgm-exporter, a device's file has one job id on each line. A file `job-ID` beside it may add the
`user=` and `account=` of a job, which cgroups do not give.
"""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from stepwatch.daemon.host.users import user_name
from stepwatch.daemon.owners.assignments import UNKNOWN_OWNER, Assignment
from stepwatch.daemon.owners.device_ids import DeviceId, from_mapping_file
from stepwatch.files import decode_text
from stepwatch.records.devices import Allocation

MAX_JOBS_PER_DEVICE = 128
_MAX_FILE_BYTES = 64 << 10
# 41, an array's 41_3, a heterogeneous job's 41+0, PBS's 41.server, or Slurm's opaque id.
_JOB_ID = re.compile(r"[0-9]{1,20}(?:[_+][0-9]{1,10})?(?:\.[A-Za-z][\w.-]{0,63})?|s[0-9A-Z]{8,32}", re.ASCII)
_DETAIL = re.compile(r"""(\w+)\s*=\s*(["']?)([\w.@\\/ +:-]{0,100})\2""")


class MappingFolder:
    """One reading of the folder. A bad line costs only itself, and is named in `problems`."""

    def __init__(self, folder: Path, numbering: str) -> None:
        self.assignments: list[Assignment] = []
        self.problems: list[str] = []
        for name in sorted(os.listdir(folder)):
            if device := from_mapping_file(name, numbering):
                self._read_device(folder / name, device)

    def _read_device(self, path: Path, device: DeviceId) -> None:
        jobs: dict[str, None] = {}
        for number, line in self._lines(path):
            if _JOB_ID.fullmatch(line):
                jobs[line] = None
            else:
                self.problems.append(f"{path}: line {number} is {line[:40]!a}, but it must be one job id")
        if len(jobs) > MAX_JOBS_PER_DEVICE:
            self.problems.append(f"{path}: over {MAX_JOBS_PER_DEVICE} jobs; the epilog must remove each one")
        self.assignments += [self._assignment(path, device, job) for job in list(jobs)[-MAX_JOBS_PER_DEVICE:]]

    def _assignment(self, device_file: Path, device: DeviceId, job: str) -> Assignment:
        job_file, details = device_file.with_name(f"job-{job}"), {}
        for number, line in self._lines(job_file):
            if match := _DETAIL.fullmatch(line):
                details[match[1].lower()] = match[3]
            else:
                self.problems.append(f"{job_file}: line {number} is {line[:40]!a}, but it must be key=value")
        user = details.get("user", "")
        if re.fullmatch(r"[0-9]{1,10}", user):
            user = user_name(int(user))
        allocation = Allocation(
            owner=user or UNKNOWN_OWNER, user=user, slurm_job=job, slurm_account=details.get("account", "")
        )
        began = _written_at(job_file)  # a requeued job keeps its id, and gets a new file
        return Assignment(device, allocation, began or _written_at(device_file), run=str(began))

    def _lines(self, path: Path) -> Iterator[tuple[int, str]]:
        try:
            if not stat.S_ISREG(path.stat().st_mode):  # a pipe would block
                return
            with path.open("rb") as file:
                data = file.read(_MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            return
        except OSError as error:
            self.problems.append(f"{path}: {error.strerror}")
            return
        if len(data) > _MAX_FILE_BYTES:
            self.problems.append(f"{path}: over 64 KiB, which is too large for a mapping file")
            return
        for number, line in enumerate(decode_text(data).splitlines(), 1):
            if text := line.partition("#")[0].strip():
                yield number, text


def _written_at(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None
