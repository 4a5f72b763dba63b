"""From a file to its analysis: read, measure, judge."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from stepwatch.analysis import readers
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.chart import TimelineChart, draw
from stepwatch.analysis.diagnose import ledger
from stepwatch.analysis.diagnose.live import judge_costs
from stepwatch.analysis.diagnose.remedies import find_remedies
from stepwatch.analysis.diagnose.step_totals import judged_by_totals
from stepwatch.analysis.diagnose.verdict import no_verdict, reach_verdict
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.measure import breakdowns, operators
from stepwatch.analysis.measure.busy import busy_time, by_device
from stepwatch.analysis.measure.costs import divided, lost_seconds, pace
from stepwatch.analysis.measure.cpu import measure_cpu
from stepwatch.analysis.measure.defects import Defect, find_defect, missing_kernel_ratio
from stepwatch.analysis.measure.device import measure_device
from stepwatch.analysis.measure.steps import (
    StepBounds,
    find_step_bounds,
    measured_micro_batches,
    steady_bounds,
    step_times,
)
from stepwatch.analysis.measure.totals import kernel_totals, usage
from stepwatch.analysis.readers.limits import LESS_MEMORY
from stepwatch.analysis.readers.source import DEFAULT_MAX_BYTES, READING_SHARE, Progress, Source
from stepwatch.analysis.thresholds import FINDING_SHARE
from stepwatch.analysis.timeline.classify import STREAMING_CLASSES, kernel_class, misses_tensor_cores
from stepwatch.analysis.timeline.columns import Thread
from stepwatch.analysis.timeline.intervals import total
from stepwatch.analysis.timeline.model import Timeline, Work
from stepwatch.analysis.timeline.split import of_device
from stepwatch.records.analysis import Analysis, Costs, DeviceVerdict, Kernel, Verdict
from stepwatch.records.job import DeviceCounters, JobFacts, Timers

_Trees = dict[Thread, operators.CallTree]


def analyze_file(
    path: Path, *, max_bytes: int = DEFAULT_MAX_BYTES, progress: Progress | None = None
) -> Analysis:
    """Raises `TraceError`. `max_bytes` counts the file's size after decompression."""
    return analyze_and_draw(path, max_bytes=max_bytes, progress=progress, draws=False)[0]


def analyze_and_draw(
    path: Path,
    *,
    name: Path | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    progress: Progress | None = None,
    draws: bool = True,
) -> tuple[Analysis, TimelineChart | None]:
    """With its picture, if it has a timeline. `name` stands for the path in the result and in errors."""
    name = name or path
    with _collector_paused():
        try:
            analysis, picture = _read_and_analyze(Source(path, max_bytes, progress or _ignore), draws)
        except TraceError as error:
            failure = type(error)(f"{name}: {error}")
        except OverflowError:
            failure = TraceError(f"{name}: it holds a number too large to be real")
        except MemoryError:
            failure = None
        else:
            # A file's name need not be valid UTF-8, but JSON must be.
            return replace(analysis, source=str(name).encode(errors="replace").decode()), picture
    # Only here has the handler let go of the reader's frames, and of the memory that they hold.
    raise failure or TraceError(f"{name}: there is not enough memory for it; {LESS_MEMORY}")


def _read_and_analyze(source: Source, draws: bool) -> tuple[Analysis, TimelineChart | None]:
    found = readers.read(source)
    if not isinstance(found, Timeline):
        return found, None
    source.report("analysing", READING_SHARE)
    analysis = analyze_timeline(found)
    if not draws:
        return analysis, None
    source.report("drawing", (1 + READING_SHARE) / 2)
    return analysis, draw(_judged_part(found, by_device(found.work)), with_causes=analysis.costs is not None)


def _ignore(stage: str, done: float) -> None:
    pass


def read_file(path: Path, max_bytes: int, report: Progress) -> Timeline:
    """What the verdict rests on. Raises `TraceError`, also for a format that holds only totals."""
    found = readers.read(Source(path, max_bytes, report))
    if not isinstance(found, Timeline):
        raise TraceError("the file holds totals, and no timeline")
    return _judged_part(found, by_device(found.work))


def analyze_timeline(timeline: Timeline) -> Analysis:
    devices, kernels = by_device(timeline.work), kernel_totals(timeline)
    judged = _judged_part(timeline, devices)
    trees = operators.call_trees(timeline)
    bounds, missing, defect, costs, verdict = _examine(judged, devices, kernels, trees)
    notes = [f"The verdict is for the busiest of {len(devices)} devices."] if len(devices) > 1 else []
    steps, used = step_times(judged, bounds), usage(timeline, devices)
    launched = breakdowns.Launched(judged.work)
    analysis = Analysis(
        format=timeline.format,
        steps=steps.count,
        step_seconds=steps.mean_seconds,
        kernel_count=sum(kernel.calls for kernel in kernels),
        kernel_seconds=sum((kernel.seconds for kernel in kernels), 0.0),
        busy_seconds=None if defect and defect.name == "impossible_timing" else used.busy_seconds,
        idle_seconds=None if defect and defect.hides_idle_time else used.idle_seconds,
        communication_overlap_ratio=used.communication_overlap_ratio,
        kernels=kernels,
        operators=operators.by_operator(timeline, trees),
        cause=verdict.cause,
        findings=verdict.findings,
        ledger=verdict.ledger,
        notes=(*verdict.notes, *notes, *timeline.notes),
        defect=defect.name if defect else None,
        rank=timeline.rank,
        device_name="CPU" if timeline.on_cpu else timeline.device_name,
        missing_kernel_ratio=missing,
        step_durations=steps.durations,
        unprofiled_step_seconds=steps.unprofiled_seconds,
        covered_steps=steps.covered,
        phases=breakdowns.by_phase(judged, launched),
        sections=breakdowns.by_section(judged, launched),
        kernel_classes=breakdowns.by_kernel_class(timeline),
        memory=operators.trace_memory(timeline, trees),
        costs=costs,
        pipes=timeline.pipes,
        ai_cpu_kernels=timeline.ai_cpu_kernels,
        devices=_device_verdicts(timeline, devices, verdict, trees) if len(devices) > 1 else (),
    )
    if timeline.step_totals:
        return judged_by_totals(analysis, timeline, timeline.step_totals)
    if (defect and defect.name != "too_short") or not timeline.operators.has_shapes:
        return analysis
    from stepwatch.analysis.roofline.flops import with_flops  # most traces have no shapes

    return with_flops(analysis, timeline, trees, bounds)


def _judged_part(timeline: Timeline, devices: list[list[Work]]) -> Timeline:
    """Of several processes, the one that has the busiest device."""
    return (
        of_device(timeline, devices[0]) if devices and len(set(timeline.processes.values())) > 1 else timeline
    )


class _Examination(NamedTuple):
    bounds: StepBounds
    missing_kernel_ratio: float | None
    defect: Defect | None
    costs: Costs | None
    verdict: Verdict


def _examine(
    timeline: Timeline, devices: list[list[Work]], kernels: tuple[Kernel, ...], trees: _Trees
) -> _Examination:
    bounds = find_step_bounds(timeline)
    missing = missing_kernel_ratio(timeline, bounds)
    if defect := find_defect(timeline, bounds, missing):
        return _Examination(bounds, missing, defect, None, no_verdict(defect.note))

    def costs_within(units: StepBounds) -> Costs:
        costs = _with_kernel_names(_measure(timeline, devices, units), kernels)
        if costs.on_cpu:
            return costs
        remedies = find_remedies(timeline, devices[0], trees, units)
        return replace(costs, remedies=remedies, has_shapes=timeline.operators.has_shapes)

    costs = costs_within(bounds)
    if (steady := steady_bounds(timeline, bounds)) != bounds:
        costs = replace(costs, has_stall=True, beside_stall=costs_within(steady) if steady else None)
    return _Examination(bounds, missing, None, costs, _judge(timeline, costs))


def _device_verdicts(
    timeline: Timeline, devices: list[list[Work]], busiest: Verdict, trees: _Trees
) -> tuple[DeviceVerdict, ...]:
    found = []
    for work in devices:
        verdict = busiest
        if work is not devices[0]:
            own = of_device(timeline, work)
            verdict = _examine(own, [work], kernel_totals(own), trees).verdict
        found.append(
            DeviceVerdict(
                device=str(work[0].device),
                kernel_count=sum(each.kind == "kernel" for each in work),
                busy_seconds=total(busy_time(work)) / 1e9,
                cause=verdict.cause,
                findings=verdict.findings,
                ledger=verdict.ledger,
            )
        )
    return tuple(found)


def _with_kernel_names(costs: Costs, kernels: tuple[Kernel, ...]) -> Costs:
    """So that advice can name the kernel to look at in Nsight Compute."""
    if costs.mix is None:
        return costs
    fp32 = next((kernel.name for kernel in kernels if misses_tensor_cores(kernel.name)), None)
    streaming = next(
        (kernel.name for kernel in kernels if kernel_class(kernel.name) in STREAMING_CLASSES), None
    )
    return replace(costs, mix=replace(costs.mix, fp32_kernel=fp32, streaming_kernel=streaming))


def _measure(timeline: Timeline, devices: list[list[Work]], bounds: StepBounds) -> Costs:
    totals = (
        measure_cpu(timeline, bounds) if timeline.on_cpu else measure_device(timeline, devices[0], bounds)
    )
    return replace(
        divided(totals, measured_micro_batches(timeline, bounds, totals)),
        has_steps=bool(timeline.steps),
        device_type="cpu" if timeline.on_cpu else timeline.device_type,
        baseline=timeline.record.baseline if timeline.record else Timers(),
        peer_group=timeline.record.facts.peer_group if timeline.record else None,
    )


def _judge(timeline: Timeline, costs: Costs) -> Verdict:
    record = timeline.record
    if record and pace(record.baseline):
        return judge_costs(record.baseline, record.counters, record.facts, costs)
    facts = record.facts if record else JobFacts(costs.device_type, device_name=timeline.device_name)
    evidence = Evidence(facts, None, (record and record.counters) or DeviceCounters(), costs)
    return reach_verdict(ledger.as_measured(costs), evidence, _blind_spots(timeline, costs))


def _blind_spots(timeline: Timeline, costs: Costs) -> list[str]:
    notes = []
    if costs.on_cpu and timeline.device_name and not timeline.record:
        notes.append(
            f"No activity of the {timeline.device_name} was recorded, so the CPU counts as the device."
        )
    if not timeline.steps:
        notes.append("The trace marks no steps, so any set-up and warm-up in it count too.")
    if timeline.lacks_host:
        return notes
    if lost_seconds(costs, "unknown") >= FINDING_SHARE * costs.seconds:
        notes.append("The job waited on something that the trace lacks: another process, or earlier work.")
    stalls = lost_seconds(costs, "host_code") >= FINDING_SHARE * costs.seconds
    if not timeline.record and not timeline.time_in("input") and (stalls or not timeline.operators):
        notes.append("The trace shows no data loader. A wait for input would count as host_code.")
    return notes


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A trace becomes millions of objects with no cycles, which the collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
