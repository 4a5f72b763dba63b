"""The two ways in which a device is read while it is measured."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from stepwatch.daemon.devices.backend import DriverError
from stepwatch.daemon.devices.nvidia import nvml
from stepwatch.daemon.devices.polling import ReadError
from stepwatch.daemon.devices.sampler import Sampler
from stepwatch.peak.meter import READING_SECONDS, Read
from stepwatch.records.devices import Device


def clock_and_power(device: Device) -> Read:
    """Leaves the performance counters off, so that a rate is what a plain program gets."""
    card = _card(device.parent_uuid or device.uuid) if device.vendor == "nvidia" else None
    if card is None:
        return lambda: None

    def value(call: Callable[[nvml.Handle], int], scale: float) -> float | None:
        with suppress(ReadError):
            return call(card) * scale
        return None

    return lambda: replace(
        device,
        sm_clock_hertz=value(nvml.sm_clock_megahertz, 1e6),
        power_watts=value(nvml.power_milliwatts, 1e-3),
        tensor_active=None,
    )


def _card(uuid: str) -> nvml.Handle | None:
    with suppress(DriverError, ReadError):
        nvml.start()
        for index in range(nvml.card_count()):
            with suppress(ReadError):  # another card may be lost
                if nvml.uuid(card := nvml.card(index)) == uuid:
                    return card
    return None


@contextmanager
def as_the_daemon_does(device: Device) -> Iterator[Read]:
    """With the counters, whose readings the estimate is later made from."""
    with closing(Sampler(READING_SECONDS)) as sampler:
        sampler.sample()  # waits for the driver to start
        yield lambda: next((each for each in sampler.sample().devices if each.uuid == device.uuid), None)
