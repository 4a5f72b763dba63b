"""Which NPU a training process uses, and which NPUs' readings a profiler has spoilt."""

import weakref
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from stepwatch.daemon.trainer import Trainer
from stepwatch.readings import Device

# The driver's figures are means over a recent past whose length it does not state.
_DRIVER_MEMORY_SECONDS = 1.0


def npus_of(pid: int | None, devices: Sequence[Device]) -> list[Device]:
    """The NPUs that list the process, its main one first: nothing else ties a job's index to a chip."""
    held = [
        (process.memory_bytes or 0, device)
        for device in devices
        if device.kind == "npu"
        for process in device.processes or ()
        if process.pid == pid
    ]
    return [device for _, device in sorted(held, key=lambda pair: -pair[0])]


def npu_of(pid: int | None, devices: Sequence[Device]) -> Device | None:
    npus = [device for device in devices if device.kind == "npu"]
    return next(iter(npus if len(npus) == 1 else npus_of(pid, npus)), None)


class ProfiledNpus:
    """Under a profiler an NPU's cores read 0, which would pass for idleness."""

    def __init__(self, *, pids_match_drivers: bool) -> None:
        self._pids_match_drivers = pids_match_drivers
        self._window_seconds: weakref.WeakKeyDictionary[Trainer, float] = weakref.WeakKeyDictionary()
        self._profiled_at: dict[str, float] = {}
        self._previous_sweep = 0.0

    def hide(self, devices: Sequence[Device], trainers: Iterable[Trainer], now: float) -> tuple[Device, ...]:
        """Call once for each sweep, just after it."""
        # The first sweep after a window still reaches back into it.
        horizon = min(self._previous_sweep, now - _DRIVER_MEMORY_SECONDS)
        self._previous_sweep = now
        self._profiled_at = {uuid: at for uuid, at in self._profiled_at.items() if at >= horizon}
        for trainer in trainers:
            if trainer.report.facts.device == "npu" and self._has_profiled(trainer):
                held = npus_of(trainer.peer.pid, devices) if self._pids_match_drivers else []
                suspects = held or [device for device in devices if device.kind == "npu"]
                self._profiled_at |= {device.uuid: now for device in suspects}
        return tuple(_blinded(device) if device.uuid in self._profiled_at else device for device in devices)

    def _has_profiled(self, trainer: Trainer) -> bool:
        """Now, or at any time since the last sweep."""
        report = trainer.report
        closed_one = report.window_seconds != self._window_seconds.get(trainer, 0.0)
        self._window_seconds[trainer] = report.window_seconds
        profiling = report.window_open or report.obstacle == "user_profiler"
        return closed_one or (profiling and trainer.ended_at is None)


def _blinded(device: Device) -> Device:
    return replace(device, utilization=None, sm_active=None, vector_active=None, tensor_active=None)
