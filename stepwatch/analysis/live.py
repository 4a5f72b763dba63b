"""The verdict on a running job, from its timers, its device's counters and its latest windows."""

from collections.abc import Sequence

from stepwatch.analysis import ledger, thresholds
from stepwatch.analysis.case import Case
from stepwatch.analysis.costs import pace, pooled, untimed_pace
from stepwatch.analysis.efficiency import while_busy
from stepwatch.analysis.evidence import DeviceCounters, JobFacts, Timers
from stepwatch.analysis.results import Analysis, Costs, Verdict
from stepwatch.analysis.verdict import no_verdict, reach_verdict


def judge(
    timers: Timers,
    counters: DeviceCounters | None,
    facts: JobFacts,
    windows: Sequence[Analysis],
    previous: Verdict | None,
) -> Verdict:
    """`windows` are oldest first. Near a tie, `cause` stays as it was, so may be the second finding."""
    on_cpu = facts.device == "cpu"
    usable = [
        window.costs
        for window in windows
        if window.costs and not window.defect and window.costs.on_cpu == on_cpu
    ]
    return judge_costs(timers, counters, facts, _alike_to_latest(usable), previous)


def judge_costs(
    timers: Timers,
    counters: DeviceCounters | None,
    facts: JobFacts,
    costs: Costs | None,
    previous: Verdict | None = None,
) -> Verdict:
    seconds = pace(timers)
    if seconds is None:
        return no_verdict("No step has been timed yet.")
    notes = []
    if counters and _contradict_each_other(counters):
        notes.append("The device reports high utilisation and no activity, so its counters are left out.")
        counters = None
    if costs and _outdated(costs, seconds):
        notes.append("The job now does less device work than in its latest window, which is left out.")
        costs = None
    case = Case(facts, timers, counters, costs)
    shares = _shares(timers, case)
    return reach_verdict(shares, case, notes + _doubts(shares, case), previous)


def _outdated(costs: Costs, seconds: float) -> bool:
    overfull = not costs.on_cpu and costs.compute_seconds > thresholds.STALE_DEVICE_FACTOR * seconds
    # If steps were this short before the window too, the host is only running ahead of the device.
    return overfull and not _close(seconds, pace(costs.baseline))


def _shares(timers: Timers, case: Case) -> ledger.Shares:
    utilization = case.counters.utilization if case.counters else None
    if case.costs and case.on_cpu:
        return ledger.from_cpu_window(timers, case.costs)
    if case.costs:
        return ledger.from_device_window(timers, case.costs, utilization)
    shares = ledger.from_timers(timers, utilization, case.on_cpu)
    if _busy_on_paper(case.counters):
        shares["unknown"] += shares.pop("useful", 0.0)
    return shares


def _doubts(shares: ledger.Shares, case: Case) -> list[str]:
    notes = []
    if _busy_on_paper(case.counters):
        notes.append("The device counts as busy, but its kernels use few of its cores.")
    unknown = shares.get("unknown", 0.0)
    if unknown >= thresholds.UNKNOWN_SHARE:
        reason = "the window did not show it" if case.costs else "there is no usable window yet"
        notes.append(f"{unknown:.0%} of the step time is unexplained: {reason}.")
    if not (case.on_cpu or case.costs or (case.counters and case.counters.utilization is not None)):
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
        if _close(untimed_pace(window.baseline), untimed_pace(latest.baseline))
        and _close(window.compute_seconds, latest.compute_seconds)
    ]
    return pooled(alike or [latest])


def _close(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return max(first, second) <= thresholds.SAME_PACE_FACTOR * min(first, second)


def _contradict_each_other(counters: DeviceCounters) -> bool:
    busy = (counters.utilization or 0.0) >= thresholds.DEAD_COUNTER_UTILIZATION
    activity = counters.graphics_active
    return busy and activity is not None and activity < thresholds.DEAD_COUNTER_ACTIVITY


def _busy_on_paper(counters: DeviceCounters | None) -> bool:
    if counters is None or (counters.utilization or 0.0) < thresholds.DEAD_COUNTER_UTILIZATION:
        return False
    activity = while_busy(counters.sm_active, counters)
    return activity is not None and activity < thresholds.SM_QUIET
