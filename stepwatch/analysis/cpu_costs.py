"""Measures steps that run on the CPU, where time outside torch's operators is the lost time."""

from stepwatch.analysis import thresholds
from stepwatch.analysis.blame import Blame
from stepwatch.analysis.intervals import Intervals, intersect, split, total, union
from stepwatch.analysis.pacing import Pacing
from stepwatch.analysis.results import Cost, Costs
from stepwatch.analysis.timeline import TIMED_CAUSES, Timeline


def measure_cpu(timeline: Timeline, pacing: Pacing) -> Costs:
    blame = Blame(timeline.samples)
    spans: dict[str, Intervals] = {}
    rest = [pacing.span]
    # Operators that load or save data are no useful work, so these ranges are taken out first.
    for cause in TIMED_CAUSES:
        spans[cause], rest = split(rest, timeline.time_in(cause))
    compute, gaps = split(rest, operator_time(timeline))
    spans["communication"], gaps = split(gaps, _collectives(timeline, gaps))
    spans["host_code"] = [gap for gap in gaps if gap[1] - gap[0] >= thresholds.HOST_CODE_NS]
    spans["launch"] = [gap for gap in gaps if gap[1] - gap[0] < thresholds.HOST_CODE_NS]
    lost = {
        cause: Cost(total(found) / 1e9, len(found), blame.during(found))
        for cause, found in spans.items()
        if found
    }
    seconds = total([pacing.span]) / 1e9
    if timeline.record and (outlier := _one_off_ns(spans["host_code"], pacing) / 1e9):
        cost = lost["host_code"]
        lost["host_code"] = Cost(max(0.0, cost.seconds - outlier), cost.calls, cost.site)
        seconds -= outlier
    return Costs(on_cpu=True, seconds=seconds, compute_seconds=total(compute) / 1e9, lost=lost)


def operator_time(timeline: Timeline) -> Intervals:
    return union((span.start, span.end) for span in timeline.operators)


def _collectives(timeline: Timeline, gaps: Intervals) -> Intervals:
    if timeline.record and timeline.record.facts.world_size > 1:
        # Windows do not record gloo's threads. Its waits show as long gaps inside the backward pass.
        inside = intersect(gaps, timeline.time_in("backward"))
        return [gap for gap in inside if gap[1] - gap[0] >= thresholds.HOST_CODE_NS]
    return timeline.time_in("collective")


def _one_off_ns(long_gaps: Intervals, pacing: Pacing) -> int:
    """What the worst unit lost beyond the next worst. A busy machine takes the CPU away now and then."""
    by_unit = sorted(total(intersect(long_gaps, [unit])) for unit in pacing.units)
    return by_unit[-1] - by_unit[-2] if len(by_unit) > 1 else 0
