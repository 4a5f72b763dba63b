"""Splits the step time into shares that sum to 1, from whatever evidence there is.

Timers say how long steps and waits really take. A window says how much device work a micro-batch
needs, and which host causes fill the rest, though it overstates them. Counters say how busy the
device is now.
"""

from collections import defaultdict

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes import HOST_CAUSES
from stepwatch.analysis.measure.costs import lost_seconds, micro_batches, untimed_pace, untimed_seconds
from stepwatch.analysis.timeline.model import TIMED_CAUSES
from stepwatch.records.analysis import Costs, Part, Shares
from stepwatch.records.job import Timer, Timers


class _Ledger:
    """Hands out the step time, first come first served, so that nothing is counted twice."""

    def __init__(self) -> None:
        self.left = 1.0
        self.shares: defaultdict[Part, float] = defaultdict(float)

    def allot(self, claims: Shares) -> None:
        """Claims that do not all fit are cut in proportion."""
        claims = {name: share for name, share in claims.items() if share > 0}
        wanted = sum(claims.values())
        allotted = min(wanted, self.left)
        for name, share in claims.items():
            self.shares[name] += allotted * share / wanted
        self.left -= allotted

    def close(self) -> Shares:
        self.shares["unknown"] += self.left
        return self.shares


def as_measured(costs: Costs) -> Shares:
    """For a trace with no timers beside it, so with the profiler's distortion left in."""
    lost = {cause: cost.seconds / costs.seconds for cause, cost in costs.lost.items()}
    return {"useful": costs.compute_seconds / costs.seconds, **lost}


def from_timers(timers: Timers, utilization: float | None, on_cpu: bool) -> Shares:
    ledger = _Ledger()
    ledger.allot({"useful": utilization or 0.0})
    for cause, share in _timer_shares(timers).items():
        if on_cpu or utilization is not None or _too_long_to_hide(getattr(timers, cause), timers):
            ledger.allot({cause: share})
    return ledger.close()


def from_device_window(timers: Timers, costs: Costs, utilization: float | None) -> Shares:
    pace = timers.seconds / micro_batches(timers)

    def seen(*causes: Part, factor: float = 1.0) -> Shares:
        return {cause: factor * lost_seconds(costs, cause) / pace for cause in causes}

    ledger = _Ledger()
    ledger.allot({"useful": costs.compute_seconds / pace, **seen("transfer")})
    # Collectives also wait for ranks that the profiler slowed, so they get only what is left.
    ledger.allot(seen("communication"))
    if utilization is not None:
        # The work has grown since the window, or the window's batches were light ones.
        kernels = ledger.shares["useful"] + ledger.shares["communication"]
        grown: Part = "unknown" if ledger.shares["communication"] >= thresholds.FINDING_SHARE else "useful"
        ledger.allot({grown: utilization - thresholds.UTILIZATION_SLACK - kernels})
    timed = _timer_shares(timers)
    for cause, share in timed.items():
        hidden = costs.lost[cause].hidden_seconds / pace if cause in costs.lost else 0.0
        ledger.allot({cause: share - hidden})
    # The profiler's cost falls on each launch, so short gaps are the ones to shrink.
    ledger.allot(seen("host_code", *HOST_CAUSES))
    ledger.allot(seen("sync"))
    ledger.allot(seen("launch", "unknown"))
    for cause, share in timed.items():
        ledger.allot({cause: share - ledger.shares[cause]})
    growth = thresholds.HOST_GROWTH_FACTOR - 1
    ledger.allot(seen("host_code", *HOST_CAUSES, "launch", "sync", "transfer", factor=growth))
    return ledger.close()


def from_cpu_window(timers: Timers, costs: Costs) -> Shares:
    """Nothing is hidden on the CPU, so the timers are exact, and the window splits what they leave."""
    pace = timers.seconds / micro_batches(timers)
    ledger = _Ledger()
    ledger.allot(_timer_shares(timers))
    parts: Shares = {"useful": costs.compute_seconds}
    parts |= {cause: cost.seconds for cause, cost in costs.lost.items() if cause not in TIMED_CAUSES}
    in_window = untimed_seconds(costs)
    if not in_window:
        return ledger.close()
    fastest, slowest = sorted((in_window, untimed_pace(costs.baseline) or in_window))
    if ledger.left * pace * thresholds.CPU_SPEEDUP_FACTOR < fastest:
        # The operators are the same ones, so it is the waiting that has gone.
        ledger.allot(
            {name: parts.get(name, 0.0) * fastest / in_window / pace for name in ("useful", "launch")}
        )
    explained = thresholds.CPU_NOISE_FACTOR * slowest / pace
    ledger.allot({name: explained * seconds / in_window for name, seconds in parts.items()})
    return ledger.close()


def _timer_shares(timers: Timers) -> Shares:
    """Longest pauses first, since queued work is least able to hide those."""
    by_cause: dict[Part, Timer] = {cause: getattr(timers, cause) for cause in TIMED_CAUSES}
    ranked = sorted(by_cause.items(), key=lambda item: -item[1].seconds / max(1, item[1].calls))
    return {cause: timer.seconds / timers.seconds for cause, timer in ranked}


def _too_long_to_hide(timer: Timer, timers: Timers) -> bool:
    step = (timers.seconds - timer.seconds) / max(1, timers.steps)
    long_pauses = timer.seconds / max(1, timer.calls) >= thresholds.UNHIDEABLE_STEPS * step
    return long_pauses or timer.seconds >= thresholds.UNHIDEABLE_SHARE * timers.seconds
