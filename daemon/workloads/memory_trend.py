"""Evenly spaced readings of one process's allocator, over the last few hours."""

from stepwatch.analysis.diagnose.memory import memory_outlook
from stepwatch.records.analysis import MemoryOutlook
from stepwatch.records.job import MemoryPoint
from stepwatch.records.snapshot import Allocator

MAX_POINTS = 360
WIDEST_SPACING_SECONDS = 60.0


class MemoryTrend:
    def __init__(self) -> None:
        self.outlook: MemoryOutlook | None = None
        self._points: list[MemoryPoint] = []
        self._spacing = 0.0

    def add(self, allocator: Allocator, now: float, report_seconds: float, capacity: int | None) -> None:
        if report_seconds > self._spacing:  # the earlier points are closer than those to come
            self._points, self._spacing = [], report_seconds
        points = self._points
        if points and now - points[-1].seconds < 0.9 * self._spacing:
            return
        points.append(
            MemoryPoint(now, allocator.allocated_bytes, allocator.reserved_bytes, allocator.peak_bytes)
        )
        if len(points) > MAX_POINTS and 2 * self._spacing <= WIDEST_SPACING_SECONDS:
            del points[1::2]
            self._spacing *= 2
        del points[:-MAX_POINTS]
        self.outlook = memory_outlook(points, capacity)
