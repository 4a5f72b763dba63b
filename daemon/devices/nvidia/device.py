"""Reads one NVIDIA card or MIG instance."""

from typing import NamedTuple

from msgspec.structs import replace

from stepwatch.daemon.devices.nvidia import nvml
from stepwatch.daemon.devices.nvidia.activity import Activity
from stepwatch.daemon.devices.nvidia.fields import CARD_PROBES, INSTANCE_PROBES
from stepwatch.daemon.devices.nvidia.processes import Processes
from stepwatch.daemon.devices.nvidia.samples import FineSamples
from stepwatch.daemon.devices.polling import DeviceLost, Probes, Tally
from stepwatch.records.devices import Device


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
        self.found, self.identity = found, found.identity
        self._tally = tally
        probes = CARD_PROBES if found.instance_id is None else INSTANCE_PROBES
        self._probes = Probes(probes, found.handle, interval, tally)
        self._activity = Activity(found.card, found.instance_id, interval, tally)
        # A partitioned card's processes are listed once, by their instances.
        self._processes = None if found.partitioned else Processes(found.handle, interval, tally)
        self.samples = None if found.instance_id is not None else FineSamples(found.card, interval, tally)
        self._activity.take_baseline()

    def read(self) -> Device:
        answers, errors = self._tally.answers, self._tally.errors
        activity, (values, unsupported) = self._activity.read(), self._probes.read()
        values, unsupported = values | activity, unsupported + self._activity.unsupported()
        if self._processes:
            values["processes"] = self._processes.read(values["utilization"])
            unsupported += self._processes.unsupported()
        if self._tally.errors > errors and self._tally.answers == answers:
            # The few calls that were due have all failed. The others are tried before giving the device up.
            self._probes.read(even_if_not_due=True)
            if self._tally.answers == answers:
                raise DeviceLost("every call failed")
        if self.identity.kind == "gpu" and self.identity.xids is None:
            unsupported.append("xids")
        return replace(self.identity, **values, unsupported=tuple(sorted(unsupported)))

    def close(self) -> None:
        self._activity.close()
