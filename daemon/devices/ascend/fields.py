"""Turns DCMI's answers into the fields of a `Device`, and says how often each is worth asking for."""

from collections.abc import Callable

from stepwatch.daemon.devices.ascend import dcmi
from stepwatch.daemon.devices.ascend.dcmi import Chip
from stepwatch.daemon.devices.polling import DeviceLost, Probe, Tally, Unsupported
from stepwatch.records.devices import DeviceProcess

_MIB = 1 << 20
_MOST_MIB = 1 << 22
_NO_DEVICE = 0xFFFFFFFF
_CRITICAL = 3

Values = tuple[object, ...]


def _scaled(raw: int, factor: float, tally: Tally, low: int, high: int) -> float | None:
    """The ranges also keep out 0x7ffd and 0x7fff, which sensors give for no reading."""
    return round(raw * factor, 3) if tally.accepts(raw, low, high) else None


def percent(raw: int, tally: Tally) -> float | None:
    return _scaled(raw, 0.01, tally, 0, 100)


def _celsius(raw: int, tally: Tally) -> float | None:
    return _scaled(raw, 1, tally, -50, 200)


def _watts(deciwatts: int, tally: Tally) -> float | None:
    return _scaled(deciwatts, 0.1, tally, 1, 30_000)


def _sizes(used_mib: int, total_mib: int, tally: Tally) -> Values:
    if not total_mib:
        raise Unsupported("the chip has no such memory")
    if tally.accepts(total_mib, 1, _MOST_MIB) and tally.accepts(used_mib, 0, total_mib):
        return used_mib * _MIB, total_mib * _MIB
    return None, None


def _memory(chip: Chip, tally: Tally) -> Values:
    try:
        hbm = chip.record("hbm_info", dcmi.Hbm)
        sizes = _sizes(hbm.used_mib, hbm.total_mib, tally)
    except Unsupported:
        return _ddr(chip, tally)
    return "hbm", *sizes, percent(hbm.bandwidth_percent, tally), _celsius(hbm.celsius, tally)


def _ddr(chip: Chip, tally: Tally) -> Values:
    ddr = chip.record("memory_info_v3", dcmi.Ddr)
    sizes = _sizes(ddr.total_mib - ddr.available_mib, ddr.total_mib, tally)
    try:
        bandwidth = percent(chip.number("utilization_rate", dcmi.DDR_BANDWIDTH), tally)
    except Unsupported:
        bandwidth = None
    return "ddr", *sizes, bandwidth, None


def _clock(*selectors: int) -> Callable[[Chip, Tally], Values]:
    def read(chip: Chip, tally: Tally) -> Values:
        for selector in selectors:
            try:
                return (_scaled(chip.number("frequency", selector), 1e6, tally, 1, 20_000),)
            except Unsupported:
                continue
        raise Unsupported("no such clock")

    return read


def _health(chip: Chip, tally: Tally) -> Values:
    if (level := chip.number("health")) == _NO_DEVICE:
        raise DeviceLost("the driver finds no such chip")
    return (tally.count(level, _CRITICAL),)


def _ecc(chip: Chip, tally: Tally) -> Values:
    if not (ecc := chip.ecc()).enabled:
        raise Unsupported("ECC is off")
    return tally.count(ecc.single_bit, 2**32), tally.count(ecc.double_bit, 2**32)


def _processes(chip: Chip, tally: Tally) -> Values:
    listed = sorted(chip.process_memory().items())
    return (tuple(DeviceProcess(pid, tally.count(size, _MOST_MIB * _MIB)) for pid, size in listed),)


def _chip_power(chip: Chip, tally: Tally) -> Values:
    return (_watts(chip.number("power_info", signed=True), tally),)


def _board_power(chip: Chip, tally: Tally) -> Values:
    if chip.address[-1]:  # or a sum over devices would count the board twice
        raise Unsupported("the board's first chip has its power")
    return (_watts(chip.board_deciwatts(), tally),)


_MEMORY = (
    *("memory_type", "memory_used_bytes", "memory_total_bytes"),
    *("dram_active", "memory_temperature_celsius"),
)
_PROBES = (
    Probe(("health_level",), 1, _health),
    Probe(_MEMORY, 1, _memory),
    Probe(("processes",), 2, _processes),
    Probe(("temperature_celsius",), 5, lambda c, t: (_celsius(c.number("temperature", signed=True), t),)),
    Probe(("voltage_volts",), 10, lambda c, t: (_scaled(c.number("voltage"), 0.01, t, 1, 2000),)),
    Probe(("sm_clock_hertz",), 5, _clock(dcmi.CORE_CLOCK)),
    Probe(("sm_clock_max_hertz",), 300, _clock(dcmi.CORE_CLOCK_MAX)),
    Probe(("memory_clock_hertz",), 60, _clock(dcmi.HBM_CLOCK, dcmi.DDR_CLOCK)),
    Probe(("error_codes",), 5, lambda chip, tally: (tuple(sorted(set(chip.error_codes()))),)),
    Probe(("ecc_corrected_errors", "ecc_uncorrected_errors"), 30, _ecc),
)


def probes_for(model: str) -> tuple[Probe, ...]:
    metered_by_board = model.startswith(("310P", "I2"))
    return *_PROBES, Probe(("power_watts",), 2, _board_power if metered_by_board else _chip_power)
