"""Peak, fragmentation and steady growth of a job's memory."""

from collections.abc import Sequence
from itertools import pairwise

from stepwatch.analysis import thresholds
from stepwatch.records.analysis import MemoryOutlook
from stepwatch.records.job import MemoryPoint


def memory_outlook(points: Sequence[MemoryPoint], capacity_bytes: int | None) -> MemoryOutlook | None:
    """`points` are evenly spaced, oldest first."""
    if not points:
        return None
    latest = points[-1]
    peak = max(max(point.peak_bytes, point.allocated_bytes) for point in points)
    # Between steps most of the cache is free by design, so it is measured against the peak.
    fragmentation = max(0.0, 1 - peak / latest.reserved_bytes) if latest.reserved_bytes > 0 else None
    growth = _steady_growth(points)
    seconds_to_full = max(0.0, (capacity_bytes - peak) / growth) if growth and capacity_bytes else None
    return MemoryOutlook(peak, fragmentation, growth, seconds_to_full)


def _steady_growth(points: Sequence[MemoryPoint]) -> float | None:
    """A leak raises the floor in every part of the history. A warm-up stops, and a sawtooth falls back."""
    if len(points) < thresholds.GROWTH_FEWEST_POINTS:
        return None
    if points[-1].seconds - points[0].seconds < thresholds.GROWTH_SHORTEST_SECONDS:
        return None
    # The first part may hold the job's start, so it sets no rate.
    parts = _parts(points, thresholds.GROWTH_SEGMENTS)[1:]
    rises = _rises(parts)
    grown = sum(rises)
    if grown <= thresholds.GROWTH_SMALLEST_SHARE * points[-1].allocated_bytes:
        return None
    uneven = min(rises) < thresholds.GROWTH_EVENNESS * grown / len(rises)
    deepest_fall = -min(_rises(_parts(points, thresholds.GROWTH_FEWEST_POINTS)))
    levelled_off = _rises(_parts(parts[-1], 2)) == [0]
    if uneven or levelled_off or deepest_fall > thresholds.GROWTH_FALL_SHARE * grown:
        return None
    elapsed = parts[-1][0].seconds - parts[0][0].seconds
    return grown / elapsed if elapsed > 0 else None


def _parts(points: Sequence[MemoryPoint], count: int) -> list[Sequence[MemoryPoint]]:
    return [points[len(points) * part // count : len(points) * (part + 1) // count] for part in range(count)]


def _rises(parts: list[Sequence[MemoryPoint]]) -> list[int]:
    """Of the lowest reading in each part, which is the one least swollen by activations."""
    floors = [min(point.allocated_bytes for point in part) for part in parts]
    return [later - earlier for earlier, later in pairwise(floors)]
