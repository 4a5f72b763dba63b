"""Adds to an analysis what its recorded shapes tell: FLOPs, their rate, and the operators' roofline."""

import math
from collections import Counter, defaultdict

from msgspec.structs import replace

from stepwatch.analysis.measure.busy import by_engine
from stepwatch.analysis.measure.operators import CallTree
from stepwatch.analysis.measure.steps import StepBounds, steady_bounds
from stepwatch.analysis.roofline.data_sheets import data_sheet_roofs
from stepwatch.analysis.roofline.formulas import OperatorWork
from stepwatch.analysis.roofline.matching import Operation, Operations
from stepwatch.analysis.roofline.model import entry, longest, under_roofs
from stepwatch.analysis.timeline.classify import MATRIX_CLASSES
from stepwatch.analysis.timeline.columns import Thread
from stepwatch.analysis.timeline.intervals import intersect, total
from stepwatch.analysis.timeline.model import Timeline
from stepwatch.records.analysis import Analysis, Flops, Kernel, Roofline, RooflineEntry

# Beyond either of these there is no rate.
MOST_UNCOUNTED_SHARE = 0.25  # of the device time
MOST_SUSPECT_SHARE = 0.10  # of the time in matrix work
_ALL_TIME = (-(2**127), 2**127)


def with_flops(
    analysis: Analysis, timeline: Timeline, trees: dict[Thread, CallTree], bounds: StepBounds
) -> Analysis:
    steady = steady_bounds(timeline, bounds)
    operations = Operations(timeline, trees, (steady or bounds).host_span if timeline.steps else _ALL_TIME)
    if not operations.busy_ns:
        return analysis
    flops, notes = _count(operations), analysis.notes
    if _too_much_escaped(operations, flops):
        notes += (
            f"No FLOP rate is given: {flops.uncounted_ratio:.0%} of the device time shows no shapes to count "
            "by, as under CUDA graphs or in custom kernels.",
        )
    elif steady and not (timeline.record and timeline.record.unit == "fragment"):  # a fair sample of a step
        flops = _with_rates(flops, analysis, timeline, steady)
    if any(operation.demand.is_least for operation in operations.found):
        notes += ("Packed sequences count as equally long, so their attention's FLOPs are a lower bound.",)
    entries = _entries(operations)
    counted = replace(
        analysis,
        flops=flops,
        notes=notes,
        kernels=_with_kernel_rates(analysis.kernels, operations),
        roofline=Roofline(subject="operator", bytes_source="shapes", roofs=None, entries=entries)
        if entries
        else None,
    )
    return under_roofs(counted, data_sheet_roofs(analysis.device_name))


def _count(operations: Operations) -> Flops:
    totals: defaultdict[str, float] = defaultdict(float)
    for operation in operations.found:
        if operation.is_matrix and operation.arithmetic and operation.demand.flops:
            totals[operation.arithmetic] += operation.demand.flops
    return Flops(
        by_arithmetic=dict(sorted(totals.items(), key=lambda item: -item[1])),
        uncounted_ratio=(operations.suspect_ns + operations.replayed_ns) / operations.busy_ns,
    )


def _too_much_escaped(operations: Operations, flops: Flops) -> bool:
    counted = sum(operations.nanoseconds(each) for each in operations.found if each.is_matrix)
    suspect = operations.suspect_ns
    return flops.uncounted_ratio > MOST_UNCOUNTED_SHARE or suspect > MOST_SUSPECT_SHARE * (suspect + counted)


def _with_rates(flops: Flops, analysis: Analysis, timeline: Timeline, bounds: StepBounds) -> Flops:
    counted = math.fsum(flops.by_arithmetic.values()) / (len({work.device for work in timeline.work}) or 1)
    units, seconds = len(bounds.units), (bounds.span[1] - bounds.span[0]) / 1e9
    per_step = None
    if analysis.covered_steps:
        steps = analysis.covered_steps * units / (units + bounds.units_left_out)
        per_step = counted / steps
        if analysis.unprofiled_step_seconds:
            # A young job's host runs ahead of the device, so its steps look shorter than their work.
            seconds = max(analysis.unprofiled_step_seconds * steps, _busy_seconds(timeline, bounds))
    return replace(flops, per_step=per_step, per_second=counted / seconds if seconds > 0 else None)


def _busy_seconds(timeline: Timeline, bounds: StepBounds) -> float:
    """Without collectives, in which a window's other ranks make this one wait."""
    computing = by_engine(timeline.work)[0]
    return total(intersect(computing, [bounds.span])) / 1e9


def _entries(operations: Operations) -> tuple[RooflineEntry, ...]:
    groups: defaultdict[tuple[str, OperatorWork, str | None], list[int]] = defaultdict(list)
    for operation in operations.found:
        if nanoseconds := operations.nanoseconds(operation):
            groups[operation.operator.name, operation.demand, operation.arithmetic].append(nanoseconds)
    return longest(
        entry(
            f"{name} {' '.join(str(list(shape)).replace(' ', '') for shape in demand.shapes)}",
            calls=len(times),
            seconds=sum(times) / 1e9,
            arithmetic=arithmetic,
            flops=(demand.flops - demand.masked_flops) * len(times),
            moved={"dram": demand.size_bytes * len(times)},
        )
        for (name, demand, arithmetic), times in groups.items()
    )


def _with_kernel_rates(kernels: tuple[Kernel, ...], operations: Operations) -> tuple[Kernel, ...]:
    flops: Counter[str] = Counter()
    nanoseconds: Counter[str] = Counter()
    for operation in filter(_has_one_matrix_kernel, operations.found):
        work = next(work for work in operation.work if work.kernel_class in MATRIX_CLASSES)
        flops[work.name] += operation.demand.flops - operation.demand.masked_flops
        nanoseconds[work.name] += work.end - work.start
    return tuple(
        replace(kernel, flops_per_second=flops[kernel.name] / nanoseconds[kernel.name] * 1e9)
        if nanoseconds[kernel.name]
        else kernel
        for kernel in kernels
    )


def _has_one_matrix_kernel(operation: Operation) -> bool:
    """Only then is it known which kernel did the FLOPs: it has to take most of the time, too."""
    times = [work.end - work.start for work in operation.work if work.kernel_class in MATRIX_CLASSES]
    whole = sum(work.end - work.start for work in operation.work)
    return operation.is_matrix and len(times) == 1 and 2 * times[0] > whole
