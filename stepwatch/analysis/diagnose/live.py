"""The verdict on a running job, from its timers, its device's counters and its latest windows."""

from collections.abc import Sequence

from msgspec.structs import replace

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.diagnose import ledger
from stepwatch.analysis.diagnose.verdict import no_verdict, reach_verdict
from stepwatch.analysis.measure.costs import pace, pooled, untimed_pace
from stepwatch.records.analysis import Analysis, Cost, Costs, Shares, Verdict
from stepwatch.records.job import DeviceCounters, JobFacts, Timers

WINDOWS_POOLED = 3


def judge(
    timers: Timers,
    counters: DeviceCounters | None,
    facts: JobFacts,
    windows: Sequence[Analysis],
    previous: Verdict | None,
) -> Verdict:
    """`windows` are oldest first. Near a tie, `cause` stays as it was, so may be the second finding."""
    return judge_costs(timers, counters, facts, costs_of(windows, facts), previous)


def costs_of(windows: Sequence[Analysis], facts: JobFacts) -> Costs | None:
    """Of steady steps alone, since the wall clock counts a stall apart from them."""
    steady = (window.costs.steady for window in windows if window.costs and not window.defect)
    return _alike_to_latest([costs for costs in steady if costs and costs.on_cpu == (facts.device == "cpu")])


def judge_costs(
    timers: Timers,
    counters: DeviceCounters | None,
    facts: JobFacts,
    costs: Costs | None,
    previous: Verdict | None = None,
) -> Verdict:
    if pace(timers) is None:
        return no_verdict("No step has been timed yet.")
    evidence, notes = trusted(timers, counters, facts, costs)
    shares = _shares(timers, evidence)
    return reach_verdict(shares, evidence, notes + _doubts(shares, evidence), previous)


def trusted(
    timers: Timers, counters: DeviceCounters | None, facts: JobFacts, costs: Costs | None
) -> tuple[Evidence, list[str]]:
    """With a note on each part that is left out."""
    seconds, notes = pace(timers), []
    if counters and _contradict_each_other(counters):
        notes.append("The device reports high utilisation and no activity, so its counters are left out.")
        counters = None
    if costs and seconds and _outdated(costs, seconds):
        notes.append("The job now does less device work than in its latest window, which is left out.")
        costs = None
    if costs and costs.on_cpu and facts.exchange_ratio is not None and facts.world_size > 1:
        costs = _with_sampled_wait(costs, facts.exchange_ratio)
    return Evidence(facts, timers, counters or DeviceCounters(), costs), notes


def _with_sampled_wait(costs: Costs, ratio: float) -> Costs:
    """A window's waits mislead if the profiler slowed the ranks much, and so unequally, or saw too few."""
    is_slowed = costs.seconds > thresholds.DISTORTED_WINDOW_FACTOR * (pace(costs.baseline) or costs.seconds)
    if not is_slowed and len(costs.unit_waits) > 1:
        return costs
    wait = costs.lost.get("communication", Cost())
    rest = costs.seconds - wait.seconds
    wait = replace(wait, seconds=rest * ratio / max(1 - ratio, thresholds.SMALLEST_SHARE))
    return replace(costs, seconds=rest + wait.seconds, lost=costs.lost | {"communication": wait})


def _outdated(costs: Costs, seconds: float) -> bool:
    overfull = not costs.on_cpu and costs.compute_seconds > thresholds.STALE_DEVICE_FACTOR * seconds
    # If steps were this short before the window too, the host is only running ahead of the device.
    return overfull and not same_pace(seconds, pace(costs.baseline))


def _shares(timers: Timers, evidence: Evidence) -> Shares:
    utilization = evidence.counters.utilization
    if evidence.costs and evidence.on_cpu:
        return ledger.from_cpu_window(timers, evidence.costs)
    if evidence.costs:
        return ledger.from_device_window(timers, evidence.costs, utilization)
    shares = ledger.from_timers(timers, utilization, evidence.on_cpu)
    if busy_on_paper(evidence.counters):
        shares["unknown"] += shares.pop("useful", 0.0)
    return shares


def _doubts(shares: Shares, evidence: Evidence) -> list[str]:
    notes = []
    if busy_on_paper(evidence.counters):
        notes.append("The device counts as busy, but its kernels use few of its cores.")
    unknown = shares.get("unknown", 0.0)
    if unknown >= thresholds.UNKNOWN_SHARE:
        reason = "the window did not show it" if evidence.costs else "there is no usable window yet"
        notes.append(f"{unknown:.0%} of the step time is unexplained: {reason}.")
    if not (evidence.on_cpu or evidence.costs or evidence.counters.utilization is not None):
        notes.append("The device's idle time is unknown, so queued work may hide some of the host's waits.")
    return notes


def _alike_to_latest(windows: list[Costs]) -> Costs | None:
    """Pooling steadies the verdict, but windows from before a change would dilute it."""
    if not windows:
        return None
    latest = windows[-1]
    alike = [
        window
        for window in windows
        if same_pace(untimed_pace(window.baseline), untimed_pace(latest.baseline))
        and same_pace(window.compute_seconds, latest.compute_seconds)
    ]
    # Only some windows have shapes, and what they showed holds while the job's work stays the same.
    shaped = next((window for window in reversed(alike) if window.has_shapes), latest)
    return replace(pooled(alike[-WINDOWS_POOLED:] or [latest]), remedies=latest.remedies | shaped.remedies)


def same_pace(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return max(first, second) <= thresholds.SAME_PACE_FACTOR * min(first, second)


def _contradict_each_other(counters: DeviceCounters) -> bool:
    busy = (counters.utilization or 0.0) >= thresholds.DEAD_COUNTER_UTILIZATION
    activity = counters.graphics_active
    return busy and activity is not None and activity < thresholds.DEAD_COUNTER_ACTIVITY


def busy_on_paper(counters: DeviceCounters) -> bool:
    if (counters.utilization or 0.0) < thresholds.DEAD_COUNTER_UTILIZATION:
        return False
    activity = counters.while_busy("sm_active")
    return activity is not None and activity < thresholds.SM_QUIET
