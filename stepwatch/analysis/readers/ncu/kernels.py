"""From Nsight Compute's launches to each kernel's place in the hierarchical roofline, and a verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.ncu.launch import (
    DURATION,
    MEMORY_BUSY,
    OCCUPANCY,
    SM_BUSY,
    WAVES,
    Launch,
    Reach,
)
from stepwatch.analysis.readers.totals_only import summary
from stepwatch.analysis.roofline.model import entry, longest, placed, roof_ratios
from stepwatch.analysis.vendors.nvidia import ncu_command
from stepwatch.records.analysis import Analysis, Kernel, Roofline, RooflineEntry, Roofs

_NEAR_A_LIMIT = 0.7
_LATENCY_BOUND = 0.6
_LOW_OCCUPANCY = 0.5
_ALWAYS_DRAWN = ("fp64", "fp32", "fp16", "tensor", "tensor_fp16")  # other roofs only where a kernel uses them


def analyze_launches(format_name: str, launches: list[Launch]) -> Analysis:
    groups: defaultdict[str, list[Launch]] = defaultdict(list)
    for launch in launches:
        if launch.seconds > 0:
            groups[launch.kernel].append(launch)
    if not groups:
        lacking = f"durations ({DURATION})" if launches else "kernels"
        raise TraceError(f"the report has no {lacking}; collect them with: {ncu_command()}")
    measured = [_Kernel(name, group) for name, group in groups.items()]
    entries = [kernel.entry() for kernel in measured]
    kernels = (
        Kernel(e.name, e.calls, e.seconds, e.flops_per_second, e.bytes_per_second.get("dram"))
        for e in entries
    )
    notes = ["Nsight Compute times each kernel alone, so the report says nothing about idle time."]
    if untimed := sum(launch.seconds <= 0 for launch in launches):
        notes.append(f"Launches with no duration are left out: {untimed}.")
    if any(each.roof_ratio is None for each in entries):
        notes.append(f"The report lacks metrics that the roofline needs. Collect them with: {ncu_command()}")
    elif not any(name.startswith("tensor") for kernel in measured for name in kernel.arithmetic):
        notes.append(f"Work on the tensor cores was not measured. Collect it with: {ncu_command()}")
    return replace(
        summary(format_name, kernels, *notes),
        device_name=launches[0].device_name,
        roofline=Roofline(
            subject="kernel",
            bytes_source="measured",
            roofs=_highest(measured, entries),
            entries=longest(entries),
        ),
    )


class _Kernel:
    """All launches of one kernel. Every figure is a mean over time."""

    def __init__(self, name: str, launches: list[Launch]) -> None:
        self._name = name
        self._launches = launches
        self.arithmetic = self._pooled(Launch.arithmetic)
        self.traffic = self._pooled(Launch.traffic)

    def entry(self) -> RooflineEntry:
        seconds = sum(launch.seconds for launch in self._launches)
        main = self._main_arithmetic()
        work = entry(
            self._name,
            calls=len(self._launches),
            seconds=seconds,
            arithmetic=main,
            flops=self.arithmetic[main][0] * seconds if main else None,
            moved={level: rate * seconds for level, (rate, _) in self.traffic.items()},
        )
        compute = {
            name: peak for name, peak in _peaks(self.arithmetic).items() if name in (main, *_ALWAYS_DRAWN)
        }
        roofs = Roofs("counters", compute, _peaks(self.traffic))
        work = replace(placed(work, roofs), roofs=roofs, occupancy_ratio=self._metric(OCCUPANCY))
        return replace(work, verdict=_verdict(work, roofs, *map(self._metric, (SM_BUSY, MEMORY_BUSY, WAVES))))

    def _main_arithmetic(self) -> str | None:
        """The one nearest its own roof or, where a roof is unknown, the one with the most FLOPs."""
        found = self.arithmetic
        roofed = all(peak for rate, peak in found.values() if rate)
        shares = {name: rate / peak if roofed and peak else rate for name, (rate, peak) in found.items()}
        return max(shares, key=shares.__getitem__, default=None)

    def _metric(self, name: str) -> float | None:
        return _mean((launch.metrics.get(name), launch.seconds) for launch in self._launches)

    def _pooled(self, read: Callable[[Launch], dict[str, Reach]]) -> dict[str, Reach]:
        readings = [(read(launch), launch.seconds) for launch in self._launches]
        pooled = {}
        for name in dict.fromkeys(name for found, _ in readings for name in found):
            own = [(found[name], seconds) for found, seconds in readings if name in found]
            rate = _mean((rate, seconds) for (rate, _), seconds in own)
            pooled[name] = rate or 0.0, _mean((peak, seconds) for (_, peak), seconds in own)
        return pooled


def _mean(weighted: Iterable[tuple[float | None, float]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None]
    return (
        sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None
    )


def _peaks(reached: dict[str, Reach]) -> dict[str, float]:
    return {name: peak for name, (_, peak) in reached.items() if peak}


def _highest(kernels: list[_Kernel], entries: list[RooflineEntry]) -> Roofs | None:
    """Clocks differ from kernel to kernel. Under the highest roofs, no point is drawn above its own."""
    drawn = {*_ALWAYS_DRAWN, *(each.arithmetic for each in entries)}
    compute: dict[str, float] = {}
    memory: dict[str, float] = {}
    for kernel in kernels:
        for roofs, reached in ((compute, kernel.arithmetic), (memory, kernel.traffic)):
            roofs.update({name: max(peak, roofs.get(name, 0.0)) for name, peak in _peaks(reached).items()})
    compute = {name: peak for name, peak in compute.items() if name in drawn}
    return Roofs("counters", compute, memory) if compute or memory else None


def _verdict(
    work: RooflineEntry, roofs: Roofs, sm: float | None, memory: float | None, waves: float | None
) -> str:
    if work.roof_ratio is not None and work.roof_ratio >= _NEAR_A_LIMIT:
        return _at_the_roof(work, roofs)
    start = "" if work.roof_ratio is None else f"At {work.roof_ratio:.0%} of its roof. "
    if sm is None or memory is None:
        return f"{start}The report has too few metrics to say what limits it."
    if memory >= max(sm, _NEAR_A_LIMIT):
        return f"{start}Limited by memory: the busiest part of that system is {memory:.0%} busy."
    if sm >= _NEAR_A_LIMIT:
        return f"{start}Limited by the SMs: their busiest pipeline is {sm:.0%} busy."
    limit = "Limited by latency" if max(sm, memory) < _LATENCY_BOUND else "No one limit stands out"
    start += f"{limit}: the SMs are {sm:.0%} busy and memory {memory:.0%}."
    if waves is not None and waves < 1:
        return f"{start} The grid fills only {waves:.0%} of the device, so give it more blocks."
    if work.occupancy_ratio is not None and work.occupancy_ratio < _LOW_OCCUPANCY:
        return f"{start} Occupancy is {work.occupancy_ratio:.0%}: use fewer registers or less shared memory."
    return start


def _at_the_roof(work: RooflineEntry, roofs: Roofs) -> str:
    if work.bound == "compute":
        faster = "a narrower type" if "tensor" in (work.arithmetic or "") else "the tensor cores"
        place = f"at {work.roof_ratio:.0%} of the {work.arithmetic} roof"
        return f"Compute-bound, {place}. Only less work or {faster} would help much."
    ratios = roof_ratios(work, roofs)
    place = f"at {work.roof_ratio:.0%} of the {max(ratios, key=ratios.__getitem__).upper()} roof"
    return f"Memory-bound, {place}. Fuse it or use a narrower type, to move fewer bytes."
