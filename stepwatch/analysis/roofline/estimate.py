"""A device's roofs, and its matrix work as estimated from its counters."""

from msgspec import Struct

from stepwatch.analysis.roofline.data_sheets import data_sheet_roofs, data_sheet_tensor_flops_per_cycle
from stepwatch.records.analysis import Roofs, RoofSource
from stepwatch.records.peaks import Peaks

_CALIBRATING_ACTIVITY = 0.2  # a benchmark with less tensor activity ran on the ordinary cores
_SPEEDS = {"tf32": 0.5, "fp16": 1.0, "bf16": 1.0, "fp8": 2.0, "int8": 2.0}  # of tensor cores, against 16 bits


class Estimate(Struct, frozen=True):
    """Matrix work, going by how busy the tensor cores were."""

    flops_per_second: float
    mfu_ratio: float | None
    source: RoofSource


def device_roofs(device_name: str | None, peaks: Peaks | None) -> Roofs | None:
    """The two sources are never mixed, so that the label is true of every roof."""
    if peaks is None:
        return data_sheet_roofs(device_name)
    best: dict[str, float] = {}
    for name, rate in (*peaks.burst.items(), *peaks.sustained.items()):
        best[name] = max(rate.per_second, best.get(name, 0.0))
    levels = {level: rate.per_second for level, rate in peaks.bandwidth.items() if level in ("dram", "l2")}
    return Roofs("measured", best, levels)


def estimate(
    tensor_active: float, clock_hertz: float, device_name: str, peaks: Peaks | None, arithmetic: str = "bf16"
) -> Estimate | None:
    """The counters do not say which arithmetic ran, so the caller has to."""
    rate = peaks.calibration.get(arithmetic) if peaks else None
    activity, clock = (rate.tensor_active or 0.0, rate.clock_hertz or 0.0) if rate else (0.0, 0.0)
    if rate and activity >= _CALIBRATING_ACTIVITY and clock >= 1:
        per_cycle = rate.per_second / (activity * clock)
        roofs = device_roofs(device_name, peaks)
    else:
        per_cycle = (data_sheet_tensor_flops_per_cycle(device_name) or 0) * _SPEEDS.get(arithmetic, 0.0)
        roofs = data_sheet_roofs(device_name)
    if not per_cycle or roofs is None:
        return None
    flops, peak = tensor_active * clock_hertz * per_cycle, roofs.flops_per_second.get(arithmetic)
    return Estimate(flops, flops / peak if peak else None, roofs.source)
