"""Figures that cover the whole file."""

from collections import Counter

from msgspec import Struct

from stepwatch.analysis.measure.busy import by_engine
from stepwatch.analysis.measure.cpu import operator_time
from stepwatch.analysis.timeline.intervals import Interval, intersect, total, union
from stepwatch.analysis.timeline.model import Timeline, Work
from stepwatch.records.analysis import Kernel


class Usage(Struct, frozen=True):
    """Seconds are summed over devices."""

    busy_seconds: float
    idle_seconds: float | None
    communication_overlap_ratio: float | None = None


def kernel_totals(timeline: Timeline) -> tuple[Kernel, ...]:
    calls: Counter[str] = Counter()
    nanoseconds: Counter[str] = Counter()
    for work in (*timeline.work, *timeline.untimed_work):
        if work.kind == "kernel":
            calls[work.name] += 1
            nanoseconds[work.name] += work.end - work.start
    names = sorted(calls, key=lambda name: (-nanoseconds[name], name))
    return tuple(Kernel(name, calls[name], nanoseconds[name] / 1e9) for name in names)


def usage(timeline: Timeline, devices: list[list[Work]]) -> Usage:
    window = (timeline.steps[0].start, timeline.steps[-1].end) if timeline.record else None
    if window and timeline.on_cpu:
        busy = total(intersect(operator_time(timeline), [window]))
        return Usage(busy / 1e9, (total([window]) - busy) / 1e9)
    busy = elapsed = communicating = overlapped = 0
    for device_work in devices:
        busy += total(union((work.start, work.end) for work in device_work))
        elapsed += _elapsed(device_work, window)
        compute, communication, _ = by_engine([work for work in device_work if work.kind == "kernel"])
        communicating += total(communication)
        overlapped += total(intersect(communication, compute))
    idle = (elapsed - busy) / 1e9 if devices else None
    return Usage(busy / 1e9, idle, overlapped / communicating if communicating else None)


def _elapsed(device_work: list[Work], window: Interval | None) -> int:
    start, end = device_work[0].start, max(work.end for work in device_work)
    return max(end, window[1]) - min(start, window[0]) if window else end - start
