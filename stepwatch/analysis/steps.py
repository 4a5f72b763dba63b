"""How many steps a trace covers, and how long they took."""

from statistics import fmean

from msgspec import Struct

from stepwatch.analysis import thresholds
from stepwatch.analysis.costs import micro_batches, untimed_pace, untimed_seconds
from stepwatch.analysis.evidence import Timers, WindowRecord
from stepwatch.analysis.pacing import Pacing
from stepwatch.analysis.results import Costs
from stepwatch.analysis.timeline import Timeline


class StepTimes(Struct, frozen=True):
    count: int | None
    mean_seconds: float | None
    durations: tuple[float, ...] = ()
    unprofiled_seconds: float | None = None
    covered: float | None = None


def step_times(timeline: Timeline, pacing: Pacing) -> StepTimes:
    if not timeline.steps:
        return StepTimes(0, None)
    durations = tuple((end - start) / 1e9 for start, end in pacing.units)
    units = len(durations) + pacing.warm_up_units
    if timeline.record:
        return _window_step_times(timeline.record, durations, units)
    on_host = [(step.end - step.start) / 1e9 for step in timeline.steps]
    until_device_finished = (pacing.span[1] - timeline.steps[0].start) / 1e9
    ran_ahead = until_device_finished > thresholds.RUN_AHEAD_FACTOR * sum(on_host)
    return StepTimes(len(on_host), fmean(durations if ran_ahead else on_host), durations, None, units)


def measured_micro_batches(timeline: Timeline, pacing: Pacing, totals: Costs) -> float:
    record = timeline.record
    units = len(pacing.units)
    if record is None or record.unit == "micro_batch":
        return units
    if record.unit == "step":
        return units * _accumulation(record.baseline)
    # A fragment is taken for a fair sample of the time that the timers do not explain.
    whole, part = untimed_pace(record.baseline), untimed_seconds(totals)
    return part / whole if whole and part else units


def _window_step_times(record: WindowRecord, durations: tuple[float, ...], units: int) -> StepTimes:
    baseline = record.baseline
    unprofiled = baseline.seconds / baseline.steps if baseline.steps > 0 and baseline.seconds > 0 else None
    if record.unit == "step":
        return StepTimes(units, fmean(durations), durations, unprofiled, units)
    if record.unit == "micro_batch":
        covered: float | None = units / _accumulation(baseline)
    else:
        covered = (record.marks_ns[-1] - record.marks_ns[0]) / 1e9 / unprofiled if unprofiled else None
    return StepTimes(None, unprofiled, (), unprofiled, covered)


def _accumulation(timers: Timers) -> float:
    return micro_batches(timers) / timers.steps if timers.steps > 0 and micro_batches(timers) > 0 else 1.0
