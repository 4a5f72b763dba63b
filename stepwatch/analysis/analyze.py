"""From a file to its analysis: read, measure, judge."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from stepwatch.analysis import breakdowns, ledger, operators, readers
from stepwatch.analysis.case import Case
from stepwatch.analysis.costs import divided, lost_seconds, pace
from stepwatch.analysis.cpu_costs import measure_cpu
from stepwatch.analysis.defects import Defect, find_defect, missing_kernel_ratio
from stepwatch.analysis.device_costs import measure_device
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.evidence import JobFacts, Timers
from stepwatch.analysis.files import DEFAULT_MAX_BYTES, Progress, Source
from stepwatch.analysis.intervals import total, union
from stepwatch.analysis.kernel_classes import STREAMING_CLASSES, kernel_class, misses_tensor_cores
from stepwatch.analysis.live import judge_costs
from stepwatch.analysis.occupancy import by_device
from stepwatch.analysis.pacing import Pacing, find_pacing
from stepwatch.analysis.per_device import of_device
from stepwatch.analysis.picture import Picture, draw
from stepwatch.analysis.results import Analysis, Costs, DeviceVerdict, Kernel, Verdict
from stepwatch.analysis.steps import measured_micro_batches, step_times
from stepwatch.analysis.thresholds import FINDING_SHARE
from stepwatch.analysis.timeline import Timeline, Work
from stepwatch.analysis.totals import kernel_totals, usage
from stepwatch.analysis.verdict import no_verdict, reach_verdict


def analyze_file(
    path: Path, *, max_bytes: int = DEFAULT_MAX_BYTES, progress: Progress | None = None
) -> Analysis:
    """Raises `TraceError`. `max_bytes` counts the file's size after decompression."""
    return analyze_and_draw(path, max_bytes=max_bytes, progress=progress, wanted=lambda analysis: False)[0]


def analyze_and_draw(
    path: Path,
    *,
    max_bytes: int = DEFAULT_MAX_BYTES,
    progress: Progress | None = None,
    wanted: Callable[[Analysis], bool] = lambda analysis: True,
) -> tuple[Analysis, Picture | None]:
    """With its picture from the same reading, if the file has a timeline and the picture is `wanted`."""
    report, picture = progress or (lambda stage, done: None), None
    # A file's name need not be valid UTF-8, but JSON must be.
    source = str(path).encode(errors="replace").decode()
    with _collector_paused():
        try:
            found = readers.read(Source(path, max_bytes, report))
            report("analysing", 0.75)
            analysis = analyze_timeline(found) if isinstance(found, Timeline) else found
            if wanted(analysis) and isinstance(found, Timeline):
                found = _judged_part(found, by_device(found.work))
                picture = draw(found, with_causes=analysis.costs is not None)
        except TraceError as error:
            raise TraceError(f"{path}: {error}") from None
        except OverflowError:
            raise TraceError(f"{path}: it holds a number too large to be real") from None
        del found  # or the collector would scan it all on waking
    return replace(analysis, source=source), picture


def read_file(path: Path, max_bytes: int, report: Progress) -> Timeline:
    """What the verdict rests on. Raises `TraceError`, also for a format that holds only totals."""
    found = readers.read(Source(path, max_bytes, report))
    if not isinstance(found, Timeline):
        raise TraceError("the file holds totals, and no timeline")
    return _judged_part(found, by_device(found.work))


def analyze_timeline(timeline: Timeline) -> Analysis:
    devices, kernels = by_device(timeline.work), kernel_totals(timeline)
    judged = _judged_part(timeline, devices)
    pacing, missing, defect, costs, verdict = _examine(judged, devices, kernels)
    notes = [f"The verdict is for the busiest of {len(devices)} devices."] if len(devices) > 1 else []
    steps, used = step_times(judged, pacing), usage(timeline, devices)
    launched, trees = breakdowns.Launched(judged.work), operators.call_trees(timeline)
    analysis = Analysis(
        format=timeline.format,
        steps=steps.count,
        step_seconds=steps.mean_seconds,
        kernel_count=sum(kernel.calls for kernel in kernels),
        kernel_seconds=sum((kernel.seconds for kernel in kernels), 0.0),
        busy_seconds=used.busy_seconds,
        idle_seconds=None if defect and defect.name == "lost_kernels" else used.idle_seconds,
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
        devices=_device_verdicts(timeline, devices, verdict) if len(devices) > 1 else (),
    )
    if (defect and defect.name != "too_short") or not any(operator.inputs for operator in timeline.operators):
        return analysis
    from stepwatch.analysis.flops import with_flops  # most traces have no shapes

    return with_flops(analysis, timeline, trees, pacing)


def _judged_part(timeline: Timeline, devices: list[list[Work]]) -> Timeline:
    """Of several processes, the one that has the busiest device."""
    return (
        of_device(timeline, devices[0]) if devices and len(set(timeline.processes.values())) > 1 else timeline
    )


class _Examination(NamedTuple):
    pacing: Pacing
    missing_kernel_ratio: float | None
    defect: Defect | None
    costs: Costs | None
    verdict: Verdict


def _examine(timeline: Timeline, devices: list[list[Work]], kernels: tuple[Kernel, ...]) -> _Examination:
    pacing = find_pacing(timeline)
    missing = missing_kernel_ratio(timeline, pacing)
    if defect := find_defect(timeline, pacing, missing):
        return _Examination(pacing, missing, defect, None, no_verdict(defect.note))
    costs = _with_kernel_names(_measure(timeline, devices, pacing), kernels)
    return _Examination(pacing, missing, None, costs, _judge(timeline, costs))


def _device_verdicts(
    timeline: Timeline, devices: list[list[Work]], busiest: Verdict
) -> tuple[DeviceVerdict, ...]:
    found = []
    for work in devices:
        verdict = busiest
        if work is not devices[0]:
            own = of_device(timeline, work)
            verdict = _examine(own, [work], kernel_totals(own)).verdict
        found.append(
            DeviceVerdict(
                device=str(work[0].device),
                kernel_count=sum(each.kind == "kernel" for each in work),
                busy_seconds=total(union((each.start, each.end) for each in work)) / 1e9,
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


def _measure(timeline: Timeline, devices: list[list[Work]], pacing: Pacing) -> Costs:
    totals = (
        measure_cpu(timeline, pacing) if timeline.on_cpu else measure_device(timeline, devices[0], pacing)
    )
    return replace(
        divided(totals, measured_micro_batches(timeline, pacing, totals)),
        has_steps=bool(timeline.steps),
        baseline=timeline.record.baseline if timeline.record else Timers(),
        peer_group=timeline.record.facts.peer_group if timeline.record else None,
    )


def _judge(timeline: Timeline, costs: Costs) -> Verdict:
    record = timeline.record
    if record and pace(record.baseline):
        return judge_costs(record.baseline, record.counters, record.facts, costs)
    device = "cpu" if costs.on_cpu else "npu" if timeline.format == "ascend" else "cuda"
    facts = record.facts if record else JobFacts(device, timeline.device_name)
    case = Case(facts, None, record.counters if record else None, costs)
    return reach_verdict(ledger.as_measured(costs), case, _blind_spots(timeline, costs))


def _blind_spots(timeline: Timeline, costs: Costs) -> list[str]:
    notes = []
    if costs.on_cpu and timeline.device_name and not timeline.record:
        notes.append(
            f"No activity of the {timeline.device_name} was recorded, so the CPU counts as the device."
        )
    if not timeline.steps:
        notes.append("The trace marks no steps, so any set-up and warm-up in it count too.")
    if timeline.format == "ascend" and not timeline.calls:
        return notes  # its reader says that the host is missing
    if lost_seconds(costs, "unknown") >= FINDING_SHARE * costs.seconds:
        notes.append("Launched work waited on something that the trace lacks, such as another process.")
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
