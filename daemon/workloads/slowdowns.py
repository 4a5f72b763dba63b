"""Notices when a job gets slower: by itself, or because a window left something behind."""

from collections import deque
from statistics import median

from stepwatch.daemon.workloads.history import History, Stretch

SLOW_THROUGHPUT = 0.85
UTILIZATION_DROP = 0.15
USUAL_SPANS = 30
# A slowdown that has lasted this many spans is the job's new normal.
SPANS_TO_ACCEPT = 360

# Attached CUPTI costs a launch-bound loop 18% or more.
LEFTOVER_LIMIT = 0.15
# It makes a launch 1.45 times as slow. On a busy host, one reading in 20 falls on the wrong side of this.
SLOW_LAUNCHES = 1.2
LEFTOVER_SPAN_SECONDS = 10.0
LEFTOVER_SPANS = 3
LEFTOVER_MIN_SECONDS_BEFORE = 3.0


class Regression:
    """Compares the present with the median of earlier spans."""

    def __init__(self) -> None:
        self.throughput_ratio: float | None = None
        self.slow = False
        self._usual: deque[Stretch] = deque(maxlen=USUAL_SPANS)
        self._next_span_at = 0.0
        self._slow_spans = 0

    def update(self, history: History, timed_seconds: float, span: float) -> bool:
        """True when a slowdown begins."""
        recent = history.last(span)
        if recent is None or history.seconds < span:
            return False
        was_slow = self.slow
        if self._usual:
            self.throughput_ratio = self._against_usual(recent)
            # Half-way back ends it, so that a job at the threshold does not trigger again and again.
            margin = 0.5 if was_slow else 1.0
            self.slow = (
                1 - self.throughput_ratio > margin * (1 - SLOW_THROUGHPUT)
                or self._utilization_drop(recent) > margin * UTILIZATION_DROP
            )
        if timed_seconds >= self._next_span_at:
            self._next_span_at = timed_seconds + span
            self._slow_spans = self._slow_spans + 1 if self.slow else 0
            if self._slow_spans > SPANS_TO_ACCEPT:
                self._usual.clear()
            if not self.slow or not self._usual:
                self._usual.append(recent)
        return self.slow and not was_slow

    def is_usual(self, stretch: Stretch) -> bool:
        return not self._usual or self._against_usual(stretch) > SLOW_THROUGHPUT

    def _against_usual(self, stretch: Stretch) -> float:
        return median(speed_ratio(stretch, usual) for usual in self._usual)

    def _utilization_drop(self, recent: Stretch) -> float:
        usual = [value for stretch in self._usual if (value := _utilization(stretch)) is not None]
        now = _utilization(recent)
        return median(usual) - now if usual and now is not None else 0.0


def speed_ratio(stretch: Stretch, other: Stretch) -> float:
    """A job may change its batch size or its accumulation, or go on with batches that no loader gives."""
    size, other_size = (each.timers.samples / (each.timers.input.calls or 1) for each in (stretch, other))
    return other.pace / stretch.pace * (size / other_size if size and other_size else 1.0)


def _utilization(stretch: Stretch) -> float | None:
    if stretch.counters is None or stretch.counters.utilization is None:
        return None
    timers = stretch.timers
    return (
        stretch.counters.utilization + (timers.checkpoint.seconds + timers.compile.seconds) / timers.seconds
    )


class PostWindowSlowdown:
    """Whether the job stays slower after a window than it was just before, and the window is why."""

    def __init__(self) -> None:
        self.ratio: float | None = None
        self.stays_slow = False
        self._before: Stretch | None = None
        self._closed_at = 0.0
        self._launches_slowed = False

    def window_closed(self, history: History, timed_seconds: float, launch_ratio: float | None) -> None:
        self._launches_slowed = (launch_ratio or 0.0) > SLOW_LAUNCHES
        before = history.last(LEFTOVER_SPAN_SECONDS)
        if self._before is None and before and before.timers.seconds >= LEFTOVER_MIN_SECONDS_BEFORE:
            self._before, self._closed_at = before, timed_seconds

    def update(self, history: History, timed_seconds: float) -> None:
        spans = (timed_seconds - self._closed_at) // LEFTOVER_SPAN_SECONDS
        if self._before is None or spans < 1 or (after := history.last(LEFTOVER_SPAN_SECONDS)) is None:
            return
        working = max(1e-9, 1 - after.input_ratio) / max(1e-9, 1 - self._before.input_ratio)
        self.ratio = working / speed_ratio(after, self._before) - 1
        if self.ratio > LEFTOVER_LIMIT and self._launches_slowed:
            self.stays_slow = spans >= LEFTOVER_SPANS
        else:
            self._before, self.stays_slow = None, False
