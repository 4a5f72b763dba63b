"""Reads one NVIDIA card or MIG instance."""

from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from stepwatch.daemon.devices import nvml
from stepwatch.daemon.devices.nvidia_activity import Activity
from stepwatch.daemon.devices.nvidia_fields import CARD_PROBES, INSTANCE_PROBES
from stepwatch.daemon.devices.nvidia_processes import Processes
from stepwatch.daemon.devices.polling import DeviceLost, Polled, Tally
from stepwatch.readings import Device


class Found(NamedTuple):
    """A device as the driver lists it."""

    identity: Device
    handle: nvml.Handle
    card: nvml.Handle  # the same as `handle`, except for a MIG instance
    instance_id: int | None = None
    partitioned: bool = False

    def same_as(self, other: "Found") -> bool:
        """MIG handles are reused when instances change, so no single part settles it."""
        return (
            self.identity == other.identity
            and nvml.address(self.handle) == nvml.address(other.handle)
            and (self.instance_id, self.partitioned) == (other.instance_id, other.partitioned)
        )


class DeviceReader:
    def __init__(self, found: Found, interval: float, tally: Tally) -> None:
        self.found = found
        self._tally = tally
        self._probes = [
            (probe.fields, Polled(partial(probe.read, found.handle, tally), probe.seconds, interval, tally))
            for probe in (CARD_PROBES if found.instance_id is None else INSTANCE_PROBES)
        ]
        self._activity = Activity(found.card, found.instance_id, interval, tally)
        # A partitioned card's processes are listed once, by their instances.
        self._processes = None if found.partitioned else Processes(found.handle, interval, tally)
        self._activity.take_baseline()

    def read(self) -> Device:
        """Raises `DeviceLost` if the driver says so, or if every call failed."""
        answers, errors = self._tally.answers, self._tally.errors
        values: dict[str, Any] = self._activity.read()
        unsupported = self._activity.unsupported()
        for fields, polled in self._probes:
            if (answer := polled.get()) is not None:
                values.update(zip(fields, answer, strict=True))
            elif polled.unsupported:
                unsupported += fields
        if self._processes:
            values["processes"] = self._processes.read(values["utilization"])
            unsupported += self._processes.unsupported()
        if self._tally.errors > errors and self._tally.answers == answers:
            self._require_an_answer()
        identity = self.found.identity
        if identity.kind == "gpu" and identity.xids is None:
            unsupported.append("xids")
        return replace(identity, **values, unsupported=tuple(sorted(unsupported)))

    def close(self) -> None:
        self._activity.close()

    def _require_an_answer(self) -> None:
        """The few calls that were due all failed. Try the others before giving the device up."""
        answers = self._tally.answers
        for _, polled in self._probes:
            polled.expire()
            polled.get()
        if self._tally.answers == answers:
            raise DeviceLost("every call failed")
