"""What `stepwatch peak` measured on one device. These records are stored, so fields are only added."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from stepwatch.analysis.data_sheets import data_sheet_roofs, data_sheet_tensor_flops_per_cycle
from stepwatch.analysis.results import Roofs, RoofSource

_Name = Annotated[str, Meta(pattern=r"\A[a-z0-9_]{1,32}\Z")]  # these become label values
# Far beyond any device, and narrow enough that no ratio or estimate overflows.
_PerSecond = Annotated[float, Meta(ge=1, le=1e30)]
_Reading = Annotated[float, Meta(ge=0, le=1e12)]
_Size = Annotated[int, Meta(ge=0, le=2**62)]
_CALIBRATING_ACTIVITY = 0.2  # a benchmark with less tensor activity ran on the ordinary cores
_SPEEDS = {"tf32": 0.5, "fp16": 1.0, "bf16": 1.0, "fp8": 2.0, "int8": 2.0}  # of tensor cores, against 16 bits


class Rate(Struct, frozen=True):
    """FLOPs or bytes a second, and the device's mean readings meanwhile."""

    per_second: _PerSecond
    shape: tuple[_Size, ...] = ()  # a product's m, n and k, or a buffer's bytes
    clock_hertz: _Reading | None = None
    power_watts: _Reading | None = None
    tensor_active: _Reading | None = None


class Peaks(Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    uuid: str
    device_name: str
    measured_at: float  # Unix seconds
    tool: str  # "torch 2.11.0", "cutlass_profiler"
    # By arithmetic. The sparse rate counts the zeros too.
    burst: dict[_Name, Rate] = {}
    sustained: dict[_Name, Rate] = {}
    calibration: dict[_Name, Rate] = {}  # sustained, with the device's counters on
    bandwidth: dict[_Name, Rate] = {}  # dram, l2, host_to_device, device_to_host
    skipped: dict[str, str] = {}  # and why

    def over(self, earlier: "Peaks") -> "Peaks":
        """With the earlier figures for whatever this run left out."""
        measured = self.burst.keys() | self.bandwidth.keys() | earlier.burst.keys() | earlier.bandwidth.keys()
        return replace(
            self,
            tool=", ".join(dict.fromkeys([*earlier.tool.split(", "), self.tool])),
            burst=earlier.burst | self.burst,
            sustained=earlier.sustained | self.sustained,
            calibration=earlier.calibration | self.calibration,
            bandwidth=earlier.bandwidth | self.bandwidth,
            skipped={
                name: why for name, why in (earlier.skipped | self.skipped).items() if name not in measured
            },
        )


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
