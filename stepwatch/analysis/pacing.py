"""Where steps begin and end on the device, which may run far behind the host."""

from bisect import bisect_right
from itertools import accumulate, pairwise

from msgspec import Struct

from stepwatch.analysis import thresholds
from stepwatch.analysis.intervals import Interval
from stepwatch.analysis.timeline import Timeline


class Pacing(Struct, frozen=True):
    """The units that are measured: steps, micro-batches, or the whole of a trace that marks none."""

    bounds: list[int]  # the time at which host and device had both finished each unit
    host_span: Interval
    warm_up_units: int = 0

    @property
    def span(self) -> Interval:
        return self.bounds[0], self.bounds[-1]

    @property
    def units(self) -> list[Interval]:
        return list(pairwise(self.bounds))


def find_pacing(timeline: Timeline) -> Pacing:
    marks = _marks(timeline)
    if not marks:
        events = [(item.start, item.end) for item in timeline.work or timeline.operators] or [(0, 0)]
        start, end = events[0][0], max(end for _, end in events)
        return Pacing([start, end], (min(start, timeline.calls[0].start) if timeline.calls else start, end))
    finished = [marks[0]] * len(marks)
    for work in timeline.work:
        if work.call and (unit := bisect_right(marks, work.call.start)) < len(marks):
            finished[unit] = max(finished[unit], work.end)
    bounds = list(accumulate(map(max, marks, finished), max))
    if span := timeline.measured_span:
        bounds = [min(max(bound, span[0]), span[1]) for bound in bounds]
    # The first unit starts on an empty queue and pays for the profiler's start. A file of two
    # steps keeps both, as it has no unprofiled step time to correct a single one.
    warm_up = int(len(marks) > (2 if timeline.record else 3))
    return Pacing(bounds[warm_up:], (marks[warm_up], marks[-1]), warm_up)


def _marks(timeline: Timeline) -> list[int]:
    steps = [step for step in timeline.steps if step.thread == timeline.training_thread]
    if not steps:
        return []
    longest = max(step.end - step.start for step in steps)
    last = steps[-1]
    # A profiler that stops just after `step()` leaves a stub.
    if not timeline.record and last.end - last.start < thresholds.STUB_STEP_SHARE * longest:
        launched = any(call.has_work and last.start <= call.start < last.end for call in timeline.calls)
        steps = steps if launched else steps[:-1]
    return [*(step.start for step in steps), steps[-1].end]
