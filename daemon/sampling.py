"""The latest readings of devices, host and processes, and a log line whenever one changes state."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Collection, Mapping

from stepwatch.daemon.devices.host import HostSampler
from stepwatch.daemon.devices.process_watcher import ProcessWatcher
from stepwatch.daemon.devices.sampler import Sampler
from stepwatch.daemon.owners import Owners
from stepwatch.daemon.schedulers import Schedulers
from stepwatch.daemon.settings import Settings
from stepwatch.readings import Device, Holder, Host, ProcessUsage, Source, Sweep

log = logging.getLogger("stepwatch")

_OWN_USAGE_PASSES_APART = 3  # with no job to watch, when listing the node's processes serves only this


class Sampling:
    """The `sample_` methods block, so they run on worker threads, each on one at a time.

    A thread costs more than the ordinary sweep does, so that one runs on the loop: `ask`, then `take_answer`.
    """

    def __init__(self, interval: float) -> None:
        self.sweep = Sweep()
        self.holders: tuple[Holder, ...] = ()
        self.host: Host | None = None
        self.host_source = Source("host", up=False, reason="starting")
        self.usage: dict[int, ProcessUsage] = {}
        self.sampler = Sampler(interval)
        self.schedulers = Schedulers()
        self._owners = Owners()
        self._host = HostSampler()
        self._processes = ProcessWatcher()
        self._watched: int | None = None  # also between sweeps, since registering it costs as much as one
        self._unowned: Sweep | None = None
        self._skipped = 0
        self._states: dict[str, str] = {}

    def ask(self, interval: float, on_answer: Callable[[], None]) -> bool:
        """False if this sweep needs `sample_devices`."""
        if (descriptor := self.sampler.ask(interval)) is None:
            return False
        if self._watched is None:
            asyncio.get_running_loop().add_reader(descriptor, on_answer)
            self._watched = descriptor
        return True

    def take_answer(self, agents: Mapping[str, Collection[str]]) -> bool:
        """False if the rest of this sweep needs `sample_devices`."""
        sweep = self.sampler.take_answer()
        if sweep and (owned := self._owners.attribute_at_once(sweep.devices, self.schedulers.grants, agents)):
            self._keep(sweep, *owned)
            return True
        self._unowned = sweep
        self.stop_watching()
        return False

    def stop_watching(self) -> None:
        """Call it before a thread gets the sampler, which may close the driver's socket."""
        if self._watched is not None:
            asyncio.get_running_loop().remove_reader(self._watched)
            self._watched = None

    def sample_devices(self, agents: Mapping[str, Collection[str]], settings: Settings) -> None:
        """`agents` has the owners of the training processes on each device."""
        sweep, self._unowned = self._unowned, None
        sweep = sweep or self.sampler.sample()
        self._keep(sweep, *self._owners.attribute(sweep.devices, self.schedulers.grants, agents, settings))

    def sample_host(self, pids: Collection[int]) -> None:
        errors = self.host_source.errors
        try:
            self.host = self._host.sample()
            self._sample_processes(pids)
        except OSError as error:
            self.host, self.usage = None, {}
            self.host_source = Source("host", up=False, reason="error", errors=errors + 1)
            self._note("source host", f"down ({error})")
        else:
            self.host_source = Source("host", up=True, errors=errors, sampled_at=time.monotonic())
            self._note("source host", "up")

    def close(self) -> None:
        self.stop_watching()
        self.sampler.close()

    def _keep(self, sweep: Sweep, devices: tuple[Device, ...], holders: tuple[Holder, ...]) -> None:
        self.sweep, self.holders = Sweep(devices, (*sweep.sources, *self.schedulers.sources)), holders
        for source in self.sweep.sources:
            self._note(
                f"source {source.name}", "up" if source.up else f"down ({source.reason}). {source.remedy}"
            )
        for device in devices:
            self._note(f"device {device.uuid} ({device.model})", "up" if device.up else "down")

    def _sample_processes(self, pids: Collection[int]) -> None:
        self._skipped += 1
        if pids or self.usage.keys() != {os.getpid()} or self._skipped >= _OWN_USAGE_PASSES_APART:
            self.usage, self._skipped = self._processes.sample([*pids, os.getpid()]), 0

    def _note(self, subject: str, state: str) -> None:
        if self._states.get(subject) != state:
            self._states[subject] = state
            log.log(logging.INFO if state == "up" else logging.WARNING, "%s is %s", subject, state)
