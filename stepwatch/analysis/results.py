"""What an analysis gives. These records are the `--json` output and are stored, so fields are only added."""

from typing import Literal

from msgspec import Struct

from stepwatch.analysis.evidence import Site

# A step's time is `useful`, one of these, or `unknown`.
LOST_CAUSES = (
    "input",
    "host_code",
    "launch",
    "sync",
    "transfer",
    "allocator",
    "gc",
    "checkpoint",
    "compile",
    "communication",
    "straggler",
    "precision",
    "memory_bound",
    "throttled",
)


class Finding(Struct, frozen=True):
    cause: str
    lost_ratio: float
    where: str | None  # "train.py:41"
    evidence: str
    advice: str
    site: Site | None = None
    max_speedup: float | None = None  # the most that fixing this alone could gain; 2.0 halves the step


class Verdict(Struct, frozen=True):
    cause: str = "unknown"  # one of LOST_CAUSES, `none` or `unknown`
    findings: tuple[Finding, ...] = ()
    # Shares of the step time, which sum to 1: `useful`, `unknown` and LOST_CAUSES. Zeros are left out.
    ledger: dict[str, float] = {}
    notes: tuple[str, ...] = ()  # why the evidence is poor, where it is


class Kernel(Struct, frozen=True):
    name: str
    calls: int
    seconds: float
    flops_per_second: float | None = None
    dram_bytes_per_second: float | None = None


class Row(Struct, frozen=True):
    """One line of a breakdown."""

    name: str
    calls: int
    cpu_seconds: float | None
    device_seconds: float | None


class Analysis(Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    format: str
    steps: int | None
    step_seconds: float | None
    kernel_count: int
    kernel_seconds: float
    busy_seconds: float | None
    idle_seconds: float | None
    communication_overlap_ratio: float | None
    kernels: tuple[Kernel, ...]
    operators: tuple[Row, ...]
    cause: str
    findings: tuple[Finding, ...]
    ledger: dict[str, float]
    notes: tuple[str, ...]
    # Set when the trace cannot be trusted: `no_kernels`, `lost_kernels`, ...
    defect: str | None = None


class MemoryOutlook(Struct, frozen=True):
    peak_bytes: int
    fragmentation_ratio: float | None
    growth_bytes_per_second: float | None  # only when the growth is steady
    seconds_to_full: float | None
