"""Where steps begin and end on the device, which may run far behind the host."""

from bisect import bisect_right
from itertools import accumulate, groupby, pairwise
from statistics import fmean

from msgspec import Struct

from stepwatch.analysis import thresholds
from stepwatch.analysis.measure.costs import untimed_pace, untimed_seconds
from stepwatch.analysis.timeline.intervals import Interval, Intervals, intersect, total
from stepwatch.analysis.timeline.model import TIMED_CAUSES, Timeline
from stepwatch.protocol import overdue_after
from stepwatch.records.analysis import Costs
from stepwatch.records.job import WindowRecord


class StepBounds(Struct, frozen=True):
    """The units that are measured: steps, micro-batches, or the whole of a trace that marks none."""

    bounds: list[int]  # the time at which host and device had both finished each unit
    host_span: Interval
    units_left_out: int = 0  # the warm-up, and those around the steady ones

    @property
    def span(self) -> Interval:
        return self.bounds[0], self.bounds[-1]

    @property
    def units(self) -> list[Interval]:
        return list(pairwise(self.bounds))

    def seconds_by_unit(self, spans: Intervals) -> tuple[float, ...]:
        return tuple(total(intersect(spans, [unit])) / 1e9 for unit in self.units) if spans else ()


def find_step_bounds(timeline: Timeline) -> StepBounds:
    marks = _marks(timeline)
    if not marks:
        if timeline.work:
            start, end = timeline.work[0].start, max(work.end for work in timeline.work)
        else:
            [(start, end)] = timeline.operators.extent() or [(0, 0)]
        return StepBounds(
            [start, end], (min(start, timeline.calls[0].start) if timeline.calls else start, end)
        )
    finished = [marks[0]] * (len(marks) + 1)  # the last is for what was launched after the steps
    for work in timeline.work:
        if work.call and work.end > finished[unit := bisect_right(marks, work.call.start)]:
            finished[unit] = work.end
    bounds = list(accumulate(map(max, marks, finished), max))
    if span := timeline.measured_span:
        bounds = [min(max(bound, span[0]), span[1]) for bound in bounds]
    # The first unit starts on an empty queue and pays for the profiler's start. A file of two
    # steps keeps both, as it has no unprofiled step time to correct a single one.
    warm_up = int(len(marks) > (2 if timeline.record else 3))
    return StepBounds(bounds[warm_up:], (marks[warm_up], marks[-1]), warm_up)


def steady_bounds(timeline: Timeline, whole: StepBounds) -> StepBounds | None:
    """A window's longest run of units that hold no stall. None if each holds one."""
    if (record := timeline.record) is None or not (marks := _marks(timeline)):
        return whole
    # The timers know their own pauses, however many of them a window catches.
    timed = timeline.time_in(*TIMED_CAUSES)
    lengths = [total([unit]) - total(intersect(timed, [unit])) for unit in whole.units]
    if len(lengths) > 1:
        # The profiler slows all units alike.
        usual = max(record.steady_step_seconds * 1e9, min(lengths))
    elif record.baseline.steps > 0:
        # Only the baseline allows for a host that runs ahead of its device.
        usual = record.baseline.seconds / record.baseline.steps * 1e9
    else:
        return whole
    limit = overdue_after(int(usual))
    runs = groupby(range(len(lengths)), lambda unit: lengths[unit] <= limit)
    if not (run := max((list(units) for is_steady, units in runs if is_steady), key=len, default=None)):
        return None
    edges = slice(run[0], run[-1] + 2)
    marks = marks[whole.units_left_out :][edges]
    left_out = whole.units_left_out + len(lengths) - len(run)
    return StepBounds(whole.bounds[edges], (marks[0], marks[-1]), left_out)


def _marks(timeline: Timeline) -> list[int]:
    steps = [step for step in timeline.steps if step.thread == timeline.training_thread]
    if not steps:
        return []
    longest = max(step.end - step.start for step in steps)
    last = steps[-1]
    # A profiler that stops just after `step()` leaves a stub.
    is_marked = not (timeline.record or timeline.infers_steps)
    if is_marked and last.end - last.start < thresholds.STUB_STEP_SHARE * longest:
        launched = any(call.has_work and last.start <= call.start < last.end for call in timeline.calls)
        steps = steps if launched else steps[:-1]
    return [*(step.start for step in steps), steps[-1].end]


class StepTimes(Struct, frozen=True):
    count: int | None
    mean_seconds: float | None
    durations: tuple[float, ...] = ()
    unprofiled_seconds: float | None = None
    covered: float | None = None


def step_times(timeline: Timeline, step_bounds: StepBounds) -> StepTimes:
    if not timeline.steps:
        return StepTimes(0, None)
    durations = tuple((end - start) / 1e9 for start, end in step_bounds.units)
    units = len(durations) + step_bounds.units_left_out
    if timeline.record:
        return _window_step_times(timeline.record, durations, units)
    on_host = [(step.end - step.start) / 1e9 for step in timeline.steps]
    until_device_finished = (step_bounds.span[1] - timeline.steps[0].start) / 1e9
    ran_ahead = until_device_finished > thresholds.RUN_AHEAD_FACTOR * sum(on_host)
    mean = fmean(durations if ran_ahead or timeline.infers_steps else on_host)
    return StepTimes(len(on_host), mean, durations, None, units)


def measured_micro_batches(timeline: Timeline, step_bounds: StepBounds, totals: Costs) -> float:
    record = timeline.record
    units = len(step_bounds.units)
    if record is None or record.unit == "micro_batch":
        return units
    if record.unit == "step":
        return units * record.baseline.micro_batches_a_step
    # A fragment is taken for a fair sample of the time that the timers do not explain.
    whole, part = untimed_pace(record.baseline), untimed_seconds(totals)
    return part / whole if whole and part else units


def _window_step_times(record: WindowRecord, durations: tuple[float, ...], units: int) -> StepTimes:
    baseline = record.baseline
    unprofiled = baseline.seconds / baseline.steps if baseline.steps > 0 and baseline.seconds > 0 else None
    if record.unit == "step":
        return StepTimes(units, fmean(durations), durations, unprofiled, units)
    if record.unit == "micro_batch":
        covered: float | None = units / baseline.micro_batches_a_step
    else:
        covered = (record.marks_ns[-1] - record.marks_ns[0]) / 1e9 / unprofiled if unprofiled else None
    return StepTimes(None, unprofiled, (), unprofiled, covered)
