"""What `stepwatch peak` measured on one device. These records are stored, so fields are only added."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

_Name = Annotated[str, Meta(pattern=r"\A[a-z0-9_]{1,32}\Z")]  # these become label values
# Far beyond any device, and narrow enough that no ratio or estimate overflows.
_PerSecond = Annotated[float, Meta(ge=1, le=1e30)]
_Reading = Annotated[float, Meta(ge=0, le=1e12)]
_Size = Annotated[int, Meta(ge=0, le=2**62)]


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
