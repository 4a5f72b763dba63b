"""Joins one stretch's stack samples to its device's activity, by time."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.analysis import thresholds
from stepwatch.analysis.wall.activity import Activity
from stepwatch.analysis.wall.books import add_into, trimmed
from stepwatch.records.analysis import Part, Phase
from stepwatch.records.wall import Book, Place, Sample

Interval = tuple[float, float, bool]  # of steady steps: their start, their end, and whether a window was open

_AT_A_SAMPLE_SECONDS = 0.005
_AROUND_A_SAMPLE_SECONDS = 0.1
# A weight that decides only where no sample has any.
_LAST_RESORT = 1e-9


class Setting(NamedTuple):
    """What is known of the process during the stretch."""

    phase: Phase  # outside its steady steps, unless a sample shows more
    activity: Activity | None = None
    on_cpu: bool = False
    trains: bool = False
    awaits_device: bool = False  # it may yet take one, so only a model's operators count as work on the CPU
    expects_steps: bool = False  # and so its start-up lasts until they come
    has_peers: bool = False  # other ranks
    serves: bool = False  # it listens for requests
    busy_part: Part = "useful"  # `unknown` where a busy device proves nothing, as when it is shared
    starved: float = 0.0  # on the CPU, the share of its operators' time in which they had no core


def join(
    span: tuple[float, float], steady: Sequence[Interval], samples: Sequence[Sample], setting: Setting
) -> Book:
    """`steady` is sorted, and lies inside `span`. A sample that came late may lie before the span."""
    book = Book(*span)
    edges = [span[0], *(edge for interval in steady for edge in interval[:2]), span[1]]
    profiled = {2 * number + 1 for number, interval in enumerate(steady) if interval[2]}
    for index in range(len(edges) - 1):
        side, start, end = book.steady if index % 2 else book.rest, edges[index], edges[index + 1]
        side.seconds += end - start
        if index in profiled:  # the profiler's own cost would pass for the job's
            continue
        if setting.on_cpu:
            side.estimated += end - start
        elif setting.activity is not None:
            measured, idle = setting.activity.between(start, end)
            side.measured, side.idle = side.measured + measured, side.idle + idle
    for sample in samples:
        index = min(max(0, bisect_left(edges, sample.at) - 1), len(edges) - 2)
        seconds = min(sample.seconds, sample.at - edges[index]) if index else sample.seconds
        if index not in profiled:
            _count(book, sample, max(seconds, 0.0), setting, is_steady=bool(index % 2))
    sides: tuple[Phase, Phase] = "training", setting.phase
    for side, phase in zip((book.steady, book.rest), sides, strict=True):
        if side.seconds > 0:
            add_into(side.idle_at, {Place(phase, "unknown"): _LAST_RESORT * side.seconds})
            add_into(side.busy_at, {Place(phase, setting.busy_part): _LAST_RESORT * side.seconds})
    return trimmed(book)


def _count(book: Book, sample: Sample, seconds: float, setting: Setting, *, is_steady: bool) -> None:
    if sample.stack.in_engine and sample.doing == "waiting" and not setting.on_cpu:
        sample = sample._replace(doing="native")  # the engine's thread launches the kernels meanwhile
    stack, waiting = sample.stack, sample.doing == "waiting"
    exchanges = stack.cause == "communication"
    if setting.on_cpu:
        # gloo exchanges gradients on threads of its own, while the backward pass waits for them.
        exchanges |= setting.has_peers and waiting and stack.trains and stack.frames[0].origin == "torch"
        # Operators that load, save or compile are no useful work.
        works = sample.doing == "native" and not (stack.cause or stack.imports or stack.in_host_library)
        idle: float | None = 1.0
        if works and not stack.hides_in_operators and (stack.in_model or not setting.awaits_device):
            idle = setting.starved
        idle = 0.0 if exchanges else idle  # as on a device, where a collective is a kernel
        around: float | None = 0.0
    else:
        activity = setting.activity or Activity()
        idle = activity.idle_ratio(sample.at, _AT_A_SAMPLE_SECONDS)
        around = activity.idle_ratio(sample.at, _AROUND_A_SAMPLE_SECONDS)
    if idle is None or around is None:
        return
    phase = "training" if is_steady else _phase(sample, setting)
    side, part = book.steady if is_steady else book.rest, _idle_part(sample, setting, around)
    side.samples += 1
    if idle:
        add_into(side.idle_at, {Place(phase, part, stack, waiting): idle * seconds})
    if idle < 1 and exchanges and (setting.on_cpu or not is_steady):
        add_into(side.busy_at, {Place(phase, "communication", stack): (1 - idle) * seconds})
    elif idle < 1:
        # A host that runs ahead of a busy device waits for it between its steps.
        phase = "training" if phase == "other" and setting.trains else phase
        add_into(side.busy_at, {Place(phase, setting.busy_part): (1 - idle) * seconds})


def _phase(sample: Sample, setting: Setting) -> Phase:
    if setting.phase != "other":
        return setting.phase
    if (
        sample.stack.trains
        or sample.near_training
        or (sample.stack.cause == "input" and setting.trains and not sample.evaluating)
    ):
        return "training"
    return "evaluation" if sample.evaluating or sample.stack.in_model else "other"


def awaits_requests(sample: Sample, setting: Setting) -> bool:
    stack = sample.stack
    is_server = stack.in_server or (setting.serves and not setting.trains)
    return is_server and sample.doing == "waiting" and stack.in_wait and stack.cause is None


def _idle_part(sample: Sample, setting: Setting, idle_around: float) -> Part:
    stack = sample.stack
    if sample.doing == "gc":
        return "gc"
    if stack.cause is not None:
        return stack.cause
    if stack.hides_in_operators or (setting.on_cpu and sample.doing == "native"):
        return "host_code"
    if sample.doing == "waiting":
        return "no_demand" if awaits_requests(sample, setting) else "host_code"
    in_framework = bool(stack.frames) and stack.frames[0].origin == "torch"
    # On the CPU a sample in Python means milliseconds of it, which is more than a launch takes.
    feeds_device = in_framework or (stack.in_model and not setting.on_cpu)
    return (
        "launch"
        if feeds_device and not stack.imports and idle_around < thresholds.WHOLLY_IDLE
        else "host_code"
    )
