"""Reads one Ascend chip."""

from functools import partial

from msgspec.structs import replace

from stepwatch.daemon.devices.ascend import dcmi
from stepwatch.daemon.devices.ascend.fields import percent, probes_for
from stepwatch.daemon.devices.polling import DeviceLost, Polled, Probes, Tally
from stepwatch.records.devices import Device

_SELECTORS = {
    "sm_active": dcmi.AI_CORE,
    "vector_active": dcmi.VECTOR,
    "tensor_active": dcmi.CUBE,
    "utilization": dcmi.WHOLE_CHIP,
}
_BUSY_MEMORY = 0.05


class ChipReader:
    def __init__(self, chip: dcmi.Chip, identity: Device, interval: float, tally: Tally) -> None:
        self.identity = identity
        self._tally = tally
        self._probes = Probes(probes_for(identity.model), chip, interval, tally)
        self._together = Polled(
            partial(chip.record, "multi_utilization_rate", dcmi.Utilizations), 1, interval, tally
        )
        self._singly = {
            name: Polled(partial(chip.number, "utilization_rate", selector), 1, interval, tally)
            for name, selector in _SELECTORS.items()
        }
        self._together_works = False
        self._bandwidth_works = False

    def read(self) -> Device:
        answers = self._tally.answers
        values, unsupported = self._probes.read()
        activity = self._activity(unsupported)
        if self._tally.answers == answers:
            raise DeviceLost("every call failed")
        bandwidth = values.get("dram_active")
        # In a virtual machine the bandwidth always reads 0.
        self._bandwidth_works |= bool(bandwidth)
        if not self._bandwidth_works:
            values["dram_active"] = None
        # Cores that read 0 beside busy memory are more likely under someone's profiler than idle.
        if any(activity.values()) or (bandwidth or 0) < _BUSY_MEMORY:
            values |= activity
        return replace(self.identity, **values, unsupported=tuple(sorted(unsupported)))

    def close(self) -> None:
        pass

    def _activity(self, unsupported: list[str]) -> dict[str, float | None]:
        if (raw := self._all_at_once()) is None:
            raw = {
                name: value for name, polled in self._singly.items() if (value := polled.get()) is not None
            }
            unsupported += [name for name, polled in self._singly.items() if polled.unsupported]
        ratios = {name: percent(value, self._tally) for name, value in raw.items()}
        # Older chips have no figure for the whole, which is at least that of the busiest unit.
        if known := [ratio for ratio in ratios.values() if ratio is not None]:
            ratios["utilization"] = max(known)
            if "utilization" in unsupported:
                unsupported.remove("utilization")
        return ratios

    def _all_at_once(self) -> dict[str, int] | None:
        """A driver that lacks this call may answer it with zeros, so they count only after other values."""
        if (found := self._together.get()) is None:
            return None
        raw = {
            "sm_active": found.ai_core,
            "vector_active": found.vector,
            "tensor_active": found.cube,
            "utilization": found.whole_chip,
        }
        self._together_works |= any(raw.values())
        return raw if self._together_works else None
