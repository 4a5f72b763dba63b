"""How much of the past a verdict rests on, so that it holds steady across a job's cycles."""

import math

from stepwatch.analysis import thresholds

MOST_GAPS = 64


class Gaps:
    """The longer stretches between a job's steady steps."""

    def __init__(self) -> None:
        self._all: list[tuple[float, float]] = []

    def add(self, start: float, end: float) -> None:
        if self._all and start - self._all[-1][1] < 1e-6:
            start = self._all.pop()[0]
        self._all.append((start, end))
        if len(self._all) > MOST_GAPS:  # a long gap is remembered for longer
            self._all.remove(min(self._all[:-8], key=lambda gap: (gap[1] - gap[0]) / (end - gap[0])))

    def span(self, now: float, least: float) -> float:
        """Whole cycles of the longest gaps that still matter, so that their share stays the same."""
        for start, end in sorted(self._all, key=lambda gap: gap[0] - gap[1]):
            length = end - start
            alike = [gap for gap in self._all if thresholds.ALIKE_GAPS <= (gap[1] - gap[0]) / length <= 1][
                -4:
            ]
            if len(alike) > 1:
                period = (alike[-1][0] - alike[0][0]) / (len(alike) - 1)
                if now - alike[-1][0] < 2 * period + least:
                    return period * max(math.ceil(least / period), len(alike) - 1)
            elif now - end < thresholds.LONE_GAP_LENGTHS * length:
                return max(least, now - start + length)
        return least
