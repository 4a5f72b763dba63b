"""When a device was idle, over the last few minutes, as finely as its readings tell."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from stepwatch.analysis import thresholds
from stepwatch.records.devices import Device

KEPT_SECONDS = 180.0
# After a longer silence, a reading speaks only for its own interval.
LONGEST_READING_SECONDS = 65.0


class Activity:
    """Running sums at the edges of segments, within which the device counts as evenly idle."""

    def __init__(self) -> None:
        self._edges, self._measured, self._idle = array("d"), array("d"), array("d")

    @property
    def until(self) -> float:
        return self._edges[-1] if self._edges else float("-inf")

    def add(self, device: Device, now: float) -> None:
        """Its utilisation is the total since the reading before. Its samples only place the idle time."""
        began = self.until
        if now <= began:
            return
        if device.utilization is None or now - began > LONGEST_READING_SECONDS:
            self._append(now, None)
            return
        edges, weights = _shape(device, began, now)
        for edge, idle in zip(edges[1:], _scaled(edges, weights, 1 - device.utilization), strict=True):
            self._append(edge, idle)
        if self._edges[0] < now - 1.25 * KEPT_SECONDS:
            old = bisect_left(self._edges, now - KEPT_SECONDS) - 1
            del self._edges[:old], self._measured[:old], self._idle[:old]

    def _append(self, edge: float, idle_ratio: float | None) -> None:
        seconds = 0.0 if idle_ratio is None else edge - self.until
        for sums, more in ((self._measured, seconds), (self._idle, seconds * (idle_ratio or 0.0))):
            sums.append((sums[-1] if sums else 0.0) + more)
        self._edges.append(edge)

    def between(self, start: float, end: float) -> tuple[float, float]:
        """The seconds for which there are readings, and how many of those were idle."""
        measured, idle = (
            self._sum(sums, end) - self._sum(sums, start) for sums in (self._measured, self._idle)
        )
        return max(0.0, measured), min(max(0.0, idle), max(0.0, measured))

    def idle_ratio(self, at: float, reach: float) -> float | None:
        measured, idle = self.between(at - reach, at + reach)
        return idle / measured if measured > reach / 100 else None

    def _sum(self, sums: Sequence[float], at: float) -> float:
        edges, index = self._edges, bisect_right(self._edges, at)
        if not 0 < index < len(edges):
            return sums[min(index, len(edges) - 1)] if edges else 0.0
        along = (at - edges[index - 1]) / (edges[index] - edges[index - 1])
        return sums[index - 1] + along * (sums[index] - sums[index - 1])


def _shape(device: Device, began: float, now: float) -> tuple[list[float], list[float]]:
    """Edges, and for each segment between them a weight for how idle it was."""
    busy = sorted((now - age, ratio) for age, ratio in device.utilization_samples)
    power = sorted((now - age, watts) for age, watts in device.power_samples)
    low, high = min((w for _, w in power), default=0.0), max((w for _, w in power), default=0.0)
    if high <= thresholds.POWER_SWING * low:  # as in a launch-bound loop, where it tells nothing
        power = []
    edges = [began, *sorted({at for at, _ in power or busy if began < at < now}), now]

    def weight(middle: float) -> float:
        idle = 1 - _covering(busy, middle) if busy else 1.0
        if power and idle < thresholds.WHOLLY_IDLE:
            idle *= max(0.02, 1 - 1.5 * (_covering(power, middle) - low) / (high - low))
        return idle

    return edges, [weight((start + end) / 2) for start, end in pairwise(edges)]


def _covering(samples: list[tuple[float, float]], at: float) -> float:
    """A sample covers the time before it."""
    return samples[min(bisect_left(samples, (at,)), len(samples) - 1)][1]


def _scaled(edges: list[float], weights: list[float], idle_ratio: float) -> list[float]:
    """Ratios from 0 to 1, in the order of the weights, whose mean over time is `idle_ratio`."""
    lengths = [(end - start) / (edges[-1] - edges[0]) for start, end in pairwise(edges)]

    def mean(ratios: list[float]) -> float:
        return sum(length * ratio for length, ratio in zip(lengths, ratios, strict=True))

    factor = idle_ratio / (mean(weights) or 1.0)
    ratios = [min(1.0, factor * weight) for weight in weights]
    # What the weights could not place is spread over the room that is left.
    rest = max(0.0, idle_ratio - mean(ratios)) / max(1e-12, 1 - mean(ratios))
    return [ratio + min(1.0, rest) * (1 - ratio) for ratio in ratios]
