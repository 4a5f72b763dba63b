"""Where the marks of the small charts go. The templates draw them as SVG."""

from collections.abc import Sequence
from math import floor, log10
from typing import NamedTuple

from stepwatch.records.analysis import LOST_CAUSES, Analysis, Part, Shares

_ORDER: tuple[Part, ...] = ("useful", *LOST_CAUSES, "no_demand", "unknown")


class Slice(NamedTuple):
    """Percentages of the chart's extent."""

    part: str
    share: float
    start: float
    length: float


def stacked(ledger: Shares, extent: float = 1.0) -> list[Slice]:
    """Always in one order, so that neighbouring bars compare at a glance."""
    slices, start = [], 0.0
    for part in _ORDER:
        if share := ledger.get(part):
            slices.append(Slice(part, share, round(start, 3), round(100 * extent * share, 3)))
            start += 100 * extent * share
    return slices


def ledger_step_seconds(analysis: Analysis | None) -> float | None:
    """The step that the ledger's shares divide: the one without the profiler, where that is known."""
    if analysis is None or analysis.defect:
        return None
    return analysis.unprofiled_step_seconds or analysis.step_seconds


def step_axis(analyses: Sequence[Analysis | None]) -> float | None:
    """A round step time at or just above the longest."""
    longest = max((ledger_step_seconds(analysis) or 0.0 for analysis in analyses), default=0.0)
    if longest <= 0:
        return None
    power = 10.0 ** floor(log10(longest))
    return next(
        power * factor for factor in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10, 12) if power * factor >= longest
    )


def parts_in(analyses: Sequence[Analysis | None], smallest: float = 0.005) -> list[str]:
    ledgers = [analysis.ledger for analysis in analyses if analysis and not analysis.defect]
    return [part for part in _ORDER if any(ledger.get(part, 0.0) >= smallest for ledger in ledgers)]
