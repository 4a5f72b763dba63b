"""The NVIDIA fields that come from one call each: their cadence, plausible range and unit."""

from collections.abc import Callable

from stepwatch.daemon.devices.nvidia import nvml
from stepwatch.daemon.devices.polling import Probe, Tally, Unsupported

MOST_MEMORY_BYTES = 1 << 44
_MOST_ERRORS = 10**9
_MOST_ROWS = 10**6

# Bits of nvmlClocksEventReasons. Idleness and display clocks hold no work back, so they are left out.
_THROTTLE_BITS = {
    "power_cap": 0x04,
    "thermal": 0x20 | 0x40,
    "hardware_slowdown": 0x08,
    "power_brake": 0x80,
    "application_clocks": 0x02,
    "sync_boost": 0x10,
}


def _gauge(
    field: str, seconds: int, read: Callable[[nvml.Handle], float], scale: float, low: float, high: float
) -> Probe:
    """`low` and `high` are in the field's unit, which is the driver's times `scale`."""

    def checked(device: nvml.Handle, tally: Tally) -> tuple[float | None]:
        raw = read(device)
        return (round(raw * scale, 3) if tally.accepts(raw, low / scale, high / scale) else None,)

    return Probe((field,), seconds, checked)


def _count(field: str, seconds: int, read: Callable[[nvml.Handle], int], most: int) -> Probe:
    return Probe((field,), seconds, lambda device, tally: (tally.count(read(device), most),))


def _ecc(field: str, *, corrected: bool) -> Probe:
    def checked(device: nvml.Handle, tally: Tally) -> tuple[int | None]:
        return (tally.count(nvml.ecc_errors(device, corrected=corrected), _MOST_ERRORS),)

    return Probe((field,), 30, checked)


def _memory(device: nvml.Handle, tally: Tally) -> tuple[int | None, int | None]:
    used, raw_total = nvml.memory_used_and_total(device)
    if raw_total == 0:
        raise Unsupported("the device has no memory of its own")
    total = tally.count(raw_total, MOST_MEMORY_BYTES, low=1 << 20)
    return tally.count(used, total or MOST_MEMORY_BYTES), total


def _throttle_reasons(device: nvml.Handle, tally: Tally) -> tuple[dict[str, bool] | None]:
    mask = nvml.throttle_mask(device)
    if not tally.accepts(mask, 0, 0xFFFFFF):
        return (None,)
    return ({reason: bool(mask & bits) for reason, bits in _THROTTLE_BITS.items()},)


def _remapped_rows(device: nvml.Handle, tally: Tally) -> tuple[object, ...]:
    corrected, uncorrected, *flags = nvml.remapped_rows(device)
    pending, failed = (bool(flag) if tally.accepts(flag, 0, 1) else None for flag in flags)
    return tally.count(corrected, _MOST_ROWS), tally.count(uncorrected, _MOST_ROWS), pending, failed


INSTANCE_PROBES = (
    Probe(("memory_used_bytes", "memory_total_bytes"), 1, _memory),
    _count("memory_reserved_bytes", 60, nvml.memory_reserved, MOST_MEMORY_BYTES),
)

CARD_PROBES = (
    *INSTANCE_PROBES,
    _gauge("power_watts", 1, nvml.power_milliwatts, 1e-3, 0, 10_000),
    _gauge("sm_clock_hertz", 1, nvml.sm_clock_megahertz, 1e6, 0, 1e10),
    Probe(("throttle_reasons",), 1, _throttle_reasons),
    _gauge("temperature_celsius", 5, nvml.temperature, 1.0, 0, 150),
    _gauge("memory_temperature_celsius", 5, nvml.memory_temperature, 1.0, 0, 150),
    _gauge("energy_joules", 15, nvml.energy_millijoules, 1e-3, 0, 1e12),
    _gauge("memory_clock_hertz", 10, nvml.memory_clock_megahertz, 1e6, 0, 5e10),
    _gauge("power_limit_watts", 10, nvml.power_limit_milliwatts, 1e-3, 1, 10_000),
    _ecc("ecc_corrected_errors", corrected=True),
    _ecc("ecc_uncorrected_errors", corrected=False),
    Probe(
        ("remapped_rows_corrected", "remapped_rows_uncorrected", "row_remap_pending", "row_remap_failed"),
        30,
        _remapped_rows,
    ),
    _gauge("sm_clock_max_hertz", 60, nvml.sm_clock_max_megahertz, 1e6, 1e6, 1e10),
    _gauge("memory_utilization", 10, nvml.memory_utilization_percent, 0.01, 0, 1),
    _gauge("encoder_utilization", 10, nvml.encoder_percent, 0.01, 0, 1),
    _gauge("decoder_utilization", 10, nvml.decoder_percent, 0.01, 0, 1),
    _count("pcie_replays", 30, nvml.pcie_replays, _MOST_ERRORS),
    Probe(("vgpu_licensed",), 60, lambda device, _: (nvml.vgpu_licensed(device),)),
)
