"""Tells a loop's steady steps, which timers and windows explain, from the rest of its time."""

from collections import Counter
from itertools import pairwise

from stepwatch.protocol import overdue_after

LONG_STEPS_TO_ADAPT = 3
MOST_INTERVALS = 500


class Rhythm:
    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()  # of the steady steps
        self.usual_ns = 0
        self.overdue = False  # the step under way has been reported as not steady
        self.profiled = False  # a window has touched the step under way
        self._intervals: list[list[int]] = []  # a start, an end, and whether they were profiled
        self._long_steps = 0

    @property
    def limit_ns(self) -> int:
        return overdue_after(self.usual_ns)

    def add(self, ends: list[int], paused_ns: int, work: dict[str, int], pauses: Counter[str]) -> None:
        """Steps in a row, of which the first began at `ends[0]`. `work` and `pauses` are their totals."""
        lengths, limit = [end - start for start, end in pairwise(ends)], self.limit_ns
        if max(lengths) <= limit and not self.overdue:
            self._steady(ends[0] - paused_ns, ends[-1])
            steps, nanoseconds, self._long_steps = len(lengths), ends[-1] - ends[0], 0
        else:
            steps = nanoseconds = 0
            for number, (end, length) in enumerate(zip(ends[1:], lengths, strict=True)):
                # Workers deliver in bursts, so one long wait for input belongs to the steps around it.
                if self._is_steady(length, work["input"] if len(lengths) == 1 else 0):
                    self._steady(end - length - paused_ns * (number == 0), end)
                    steps, nanoseconds = steps + 1, nanoseconds + length
        if steps:
            unsteady_ns = ends[-1] - ends[0] - nanoseconds
            self.totals.update({name: total * steps // len(lengths) for name, total in work.items()})
            self.totals.update({name: max(0, total - unsteady_ns) for name, total in pauses.items()})
            self.totals.update(steps=steps, nanoseconds=nanoseconds)
            self.usual_ns = (7 * self.usual_ns + nanoseconds) // (7 + steps)

    def _is_steady(self, length: int, waited: int) -> bool:
        was_overdue, self.overdue = self.overdue, False
        self._long_steps = self._long_steps + 1 if length > self.limit_ns else 0
        if self._long_steps >= LONG_STEPS_TO_ADAPT:
            self.usual_ns, self._long_steps = length, 0
        return not was_overdue and length - waited <= self.limit_ns

    def _steady(self, start: int, end: int) -> None:
        last = self._intervals[-1] if self._intervals else None
        if last and (
            (last[1] >= start and last[2] == self.profiled) or len(self._intervals) >= MOST_INTERVALS
        ):
            last[1] = end
        else:
            self._intervals.append([start, end, self.profiled])

    def take_intervals(self) -> list[tuple[float, float, bool]]:
        taken, self._intervals = self._intervals, []
        return [(start / 1e9, end / 1e9, bool(profiled)) for start, end, profiled in taken]
