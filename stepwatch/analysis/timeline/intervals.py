"""Sets of time: sorted lists of (start, end) that do not touch. `union` makes one."""

from collections.abc import Iterable

Interval = tuple[int, int]
Intervals = list[Interval]


def union(spans: Iterable[Interval]) -> Intervals:
    merged: Intervals = []
    ordered = sorted(spans)
    if not ordered:
        return merged
    low = high = ordered[0][0]
    for start, end in ordered:
        if start > high:
            if high > low:
                merged.append((low, high))
            low, high = start, end
        elif end > high:
            high = end
    if high > low:
        merged.append((low, high))
    return merged


def total(spans: Iterable[Interval]) -> int:
    return sum(end - start for start, end in spans)


def split(spans: Intervals, by: Intervals) -> tuple[Intervals, Intervals]:
    """The parts of `spans` inside `by`, and those outside."""
    if not by:
        return [], spans
    inside: Intervals = []
    outside: Intervals = []
    index, count = 0, len(by)
    for start, end in spans:
        while index < count and start < end:
            low, high = by[index]
            if low >= end:
                break
            if high > start:
                if low > start:
                    outside.append((start, low))
                    start = low
                if high > end:
                    inside.append((start, end))
                    start = end
                    break
                inside.append((start, high))
                start = high
            index += 1
        if start < end:
            outside.append((start, end))
    return inside, outside


def intersect(first: Intervals, second: Intervals) -> Intervals:
    return split(first, second)[0]


def subtract(spans: Intervals, removed: Intervals) -> Intervals:
    return split(spans, removed)[1]
