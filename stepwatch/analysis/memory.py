"""Peak, fragmentation and steady growth of a job's memory."""

from collections.abc import Sequence
from itertools import pairwise

from stepwatch.analysis import thresholds
from stepwatch.analysis.evidence import MemoryPoint
from stepwatch.analysis.results import MemoryOutlook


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
    edges = [
        len(points) * part // thresholds.GROWTH_SEGMENTS for part in range(thresholds.GROWTH_SEGMENTS + 1)
    ]
    floors = [min(point.allocated_bytes for point in points[start:end]) for start, end in pairwise(edges)]
    # The first part is left out, as it may hold the job's start.
    rises = [later - earlier for earlier, later in pairwise(floors[1:])]
    grown = sum(rises)
    if grown <= thresholds.GROWTH_SMALLEST_SHARE * floors[-1]:
        return None
    if min(rises) < thresholds.GROWTH_EVENNESS * grown / len(rises):
        return None
    elapsed = points[edges[-2]].seconds - points[edges[1]].seconds
    return grown / elapsed if elapsed > 0 else None
