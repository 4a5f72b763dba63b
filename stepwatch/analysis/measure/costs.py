"""Arithmetic on measured costs."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from stepwatch.analysis.timeline.model import TIMED_CAUSES
from stepwatch.records.analysis import Cost, Costs, Part
from stepwatch.records.job import Timers


def micro_batches(timers: Timers) -> int:
    """Loops with no backward pass count only steps."""
    return timers.micro_batches or timers.steps


def pace(timers: Timers) -> float | None:
    """Seconds for each micro-batch, which a change of accumulation leaves alone."""
    count = micro_batches(timers)
    return timers.seconds / count if count > 0 and timers.seconds > 0 else None


def untimed_pace(timers: Timers) -> float | None:
    """The part of the pace that no timer explains."""
    if pace(timers) is None:
        return None
    timed: float = sum(getattr(timers, cause).seconds for cause in TIMED_CAUSES)
    return max(0.0, timers.seconds - timed) / micro_batches(timers)


def untimed_seconds(costs: Costs) -> float:
    return max(0.0, costs.seconds - sum(lost_seconds(costs, cause) for cause in TIMED_CAUSES))


def lost_seconds(costs: Costs, cause: Part) -> float:
    return costs.lost[cause].seconds if cause in costs.lost else 0.0


def divided(costs: Costs, count: float) -> Costs:
    lost = {
        cause: replace(
            cost,
            seconds=cost.seconds / count,
            calls=cost.calls / count,
            hidden_seconds=cost.hidden_seconds / count,
        )
        for cause, cost in costs.lost.items()
    }
    return replace(
        costs,
        seconds=costs.seconds / count,
        compute_seconds=costs.compute_seconds / count,
        transfer_bytes=costs.transfer_bytes / count,
        lost=lost,
    )


def pooled(windows: Sequence[Costs]) -> Costs:
    """The mean times of several windows, oldest first. What is not a time comes from the latest."""
    if len(windows) == 1:
        return windows[0]
    causes = dict.fromkeys(cause for window in windows for cause in window.lost)
    return replace(
        windows[-1],
        seconds=fmean(window.seconds for window in windows),
        compute_seconds=fmean(window.compute_seconds for window in windows),
        lost={cause: _mean([window.lost.get(cause, Cost()) for window in windows]) for cause in causes},
    )


def _mean(costs: list[Cost]) -> Cost:
    votes = Counter(cost.site for cost in sorted(costs, key=lambda cost: -cost.seconds) if cost.site)
    return Cost(
        fmean(cost.seconds for cost in costs),
        fmean(cost.calls for cost in costs),
        votes.most_common(1)[0][0] if votes else None,
        fmean(cost.hidden_seconds for cost in costs),
        max(costs, key=lambda cost: cost.seconds).recoverable_ratio,
    )
