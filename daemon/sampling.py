"""The latest readings of devices, host and processes, and a log line whenever one changes state."""

import logging
import os
import time
from collections.abc import Collection, Mapping

from stepwatch.daemon.devices.sampler import Sampler
from stepwatch.daemon.host.processes import ProcessWatcher
from stepwatch.daemon.host.sampler import HostSampler
from stepwatch.daemon.owners.attribution import Owners
from stepwatch.daemon.owners.sources import AssignmentSources
from stepwatch.daemon.settings import Settings
from stepwatch.records.devices import Holder, Host, ProcessUsage, Source, Sweep

log = logging.getLogger("stepwatch")


class Sampling:
    """The methods block, so they run on worker threads, each on one at a time."""

    def __init__(self, settings: Settings) -> None:
        self.sweep = Sweep()
        self.holders: tuple[Holder, ...] = ()
        self.host: Host | None = None
        self.host_source = Source("host", up=False, reason="starting")
        self.usage: dict[int, ProcessUsage] = {}
        self.sampler = Sampler(
            settings.sample_interval,
            state_dir=settings.state_dir if settings.remember_devices else None,
            pci_dir=settings.pci_dir,
        )
        self.schedulers = AssignmentSources()
        self._owners = Owners()
        self._host = HostSampler()
        self._processes = ProcessWatcher()
        self._states: dict[str, str] = {}

    def sample_devices(self, in_detail: Collection[str]) -> Sweep:
        return self.sampler.sample(in_detail)

    def attribute(self, sweep: Sweep, agents: Mapping[str, Collection[str]], settings: Settings) -> None:
        """`agents` has the owners of the training processes on each device."""
        devices, holders = self._owners.attribute(
            sweep.devices, self.schedulers.assignments, agents, settings
        )
        self.sweep, self.holders = Sweep(devices, (*sweep.sources, *self.schedulers.sources)), holders
        for source in self.sweep.sources:
            self._note(
                f"source {source.name}", "up" if source.up else f"down ({source.reason}). {source.remedy}"
            )
        for device in devices:
            self._note(f"device {device.uuid} ({device.model})", "up" if device.up else "down")

    def sample_host(self, pids: Collection[int]) -> None:
        errors = self.host_source.errors
        try:
            self.host = self._host.sample()
            self.usage = self._processes.sample([*pids, os.getpid()])
        except OSError as error:
            self.host, self.usage = None, {}
            self.host_source = Source("host", up=False, reason="error", errors=errors + 1)
            self._note("source host", f"down ({error})")
        else:
            self.host_source = Source("host", up=True, errors=errors, sampled_at=time.monotonic())
            self._note("source host", "up")

    def close(self) -> None:
        self.sampler.close()

    def _note(self, subject: str, state: str) -> None:
        if self._states.get(subject) != state:
            self._states[subject] = state
            log.log(logging.INFO if state == "up" else logging.WARNING, "%s is %s", subject, state)
