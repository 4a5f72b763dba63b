"""A timeline as a page draws it: lanes of bars, of a bounded size however long the trace is."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from stepwatch.analysis.measure.busy import by_device
from stepwatch.analysis.measure.cpu import cpu_parts
from stepwatch.analysis.measure.device import device_parts
from stepwatch.analysis.measure.idle import feeding_calls
from stepwatch.analysis.measure.steps import StepBounds, find_step_bounds
from stepwatch.analysis.timeline.intervals import Interval
from stepwatch.analysis.timeline.model import TIMED_CAUSES, Span, Timeline, Work
from stepwatch.text import clipped

MOST_BARS = 5000  # in one lane
MOST_NAMES = 1000  # in one lane
_NAME_WIDTH = 200
_MOST_OTHER_DEVICES = 7
_CALL_TONES = {"sync": "sync", "allocator": "allocator", "copy": "transfer"}


class Bar(Struct, frozen=True, array_like=True):
    """Nanoseconds from the picture's start. It may stand for several short events of one tone."""

    start: int
    length: int
    busy: int  # the events' own time
    events: int
    name: int  # into the lane's names; of several events, the name with most time
    tone: int  # into the lane's tones


class Lane(Struct, frozen=True):
    side: str  # "ledger", "host" or "device"
    title: str
    names: list[str]
    tones: list[str]  # what gives the colour: a part of the ledger, a phase or a kernel class
    bars: list[Bar]  # by their start


class TimelineChart(Struct, frozen=True):
    length: int
    measured: Interval  # what the ledger covers, which leaves out a warm-up
    lanes: list[Lane]


class _Event(NamedTuple):
    start: int
    end: int
    name: str
    tone: str


def draw(timeline: Timeline, *, with_causes: bool) -> TimelineChart | None:
    """`with_causes` is false for a trace that is too poor for a verdict. None if there is nothing to draw."""
    bounds, devices = find_step_bounds(timeline), by_device(timeline.work)
    start, end = bounds.span
    origin = min(start, bounds.host_span[0], *(step.start for step in timeline.steps[:1]))
    rows = [
        ("ledger", "Cause", _causes(timeline, devices, bounds) if with_causes else []),
        *(("device", title, events) for title, events in _device_rows(devices)),
        *(("host", title, events) for title, events in _host_rows(timeline)),
    ]
    lanes = [_lane(side, title, events, (origin, end)) for side, title, events in rows]
    drawn = [lane for lane in lanes if lane.bars]
    return TimelineChart(end - origin, (start - origin, end - origin), drawn) if drawn else None


def _causes(timeline: Timeline, devices: list[list[Work]], bounds: StepBounds) -> Iterator[_Event]:
    parts = cpu_parts(timeline, bounds) if timeline.on_cpu else device_parts(timeline, devices[0], bounds)
    return (_Event(start, end, name, name) for name, spans in parts.items() for start, end in spans)


def _device_rows(devices: list[list[Work]]) -> Iterator[tuple[str, Iterable[_Event]]]:
    for work in devices[:1]:
        events = [_work_event(item) for item in work]
        yield "Kernels", [event for event in events if event.tone not in ("communication", "transfer")]
        yield "Collectives", [event for event in events if event.tone == "communication"]
        yield "Transfers", [event for event in events if event.tone == "transfer"]
    for work in devices[1 : 1 + _MOST_OTHER_DEVICES]:
        yield clipped(f"Device {work[0].device}", 20), [_work_event(item) for item in work]


def _work_event(work: Work) -> _Event:
    return _Event(
        work.start, work.end, work.name, "transfer" if work.kind == "transfer" else work.kernel_class
    )


def _host_rows(timeline: Timeline) -> Iterator[tuple[str, Iterable[_Event]]]:
    own = [span for span in timeline.ranges if timeline.training_thread in (None, span.thread)]
    phases = [span for span in timeline.ranges if span.kind in (*TIMED_CAUSES, "backward", "optimizer")]
    yield "Steps", _steps(timeline)
    yield "Phases", (_Event(span.start, span.end, span.kind, span.kind) for span in phases)
    yield "Sections", _outermost((span for span in own if span.kind in ("section", "user")), "section")
    yield "Your code", _lines(timeline)
    yield "Operators", _outermost(timeline.operators, "operator")
    calls = feeding_calls(timeline)
    yield "Runtime", (_Event(c.start, c.end, c.name, _CALL_TONES.get(c.kind, "call")) for c in calls)


def _steps(timeline: Timeline) -> Iterator[_Event]:
    record = timeline.record
    unit = record.unit.replace("_", "-") if record else "step"
    first = record.first_step if record and record.unit == "step" else 1
    steps = (step for step in timeline.steps if step.thread == timeline.training_thread)
    return (_Event(step.start, step.end, f"{unit} {n}", "step") for n, step in enumerate(steps, first))


def _outermost(spans: Iterable[Span], tone: str) -> Iterator[_Event]:
    ends: dict[object, int] = {}
    for span in spans:
        if span.start >= ends.get(span.thread, span.start):
            ends[span.thread] = span.end
            yield _Event(span.start, span.end, span.name, tone)


def _lines(timeline: Timeline) -> list[_Event]:
    events: list[_Event] = []
    for (start, _), (end, site) in pairwise(timeline.samples):
        if site is None:
            continue
        file_name = site.file.replace("\\", "/").rpartition("/")[2]
        name = f"{file_name}:{site.line} in {site.function}"
        if events and (events[-1].end, events[-1].name) == (start, name):
            start = events.pop().start
        events.append(_Event(start, end, name, "line"))
    return events


def _lane(side: str, title: str, events: Iterable[_Event], span: Interval) -> Lane:
    origin, last = span
    inside = [
        _Event(max(start, origin) - origin, min(end, last) - origin, name, tone)
        for start, end, name, tone in events
        if max(start, origin) < min(end, last)
    ]
    names: dict[str, int] = {}
    tones: dict[str, int] = {}
    bars = []
    for group in _grouped(sorted(inside), last - origin):
        times: Counter[str] = Counter()
        for event in group:
            times[event.name] += event.end - event.start
        name = clipped(times.most_common(1)[0][0], _NAME_WIDTH)
        number = names.setdefault(
            name if name in names or len(names) < MOST_NAMES - 1 else "other", len(names)
        )
        start, end = group[0].start, max(event.end for event in group)
        tone = tones.setdefault(group[0].tone, len(tones))
        bars.append(Bar(start, end - start, times.total(), len(group), number, tone))
    return Lane(side, title, list(names), list(tones), bars)


def _grouped(events: list[_Event], length: int) -> list[list[_Event]]:
    """Short events of one tone in one slot of time go together, so each tone keeps its total."""
    if len(events) <= MOST_BARS:
        return [[event] for event in events]
    slot = length // MOST_BARS + 1
    while True:
        groups: dict[object, list[_Event]] = {}
        for index, event in enumerate(events):
            key = index if event.end - event.start > slot else (event.start // slot, event.tone)
            groups.setdefault(key, []).append(event)
        if len(groups) <= MOST_BARS or slot > length:
            return list(groups.values())
        slot = slot * len(groups) * 11 // (MOST_BARS * 10) + 1
