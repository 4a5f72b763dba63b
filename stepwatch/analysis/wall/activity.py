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

Samples = list[tuple[float, float]]  # each after its time


class Activity:
    """Running sums at the edges of segments, within which the device counts as evenly idle."""

    def __init__(self) -> None:
        self._edges, self._measured, self._idle = array("d"), array("d"), array("d")

    @property
    def until(self) -> float:
        return self._edges[-1] if self._edges else float("-inf")

    def add(self, device: Device, now: float) -> None:
        """Its utilisation is the mean since the reading before, but may lag by 0.2 s. Its samples do not."""
        began = self.until
        if now <= began:
            return
        if device.utilization is None or now - began > LONGEST_READING_SECONDS:
            self._append(now, None)
            return
        busy = sorted((now - age, ratio) for age, ratio in device.utilization_samples)
        ratios, by_power = [ratio for _, ratio in busy], _idle_by_power(device, now)
        if busy and max(ratios) - min(ratios) >= thresholds.UTILIZATION_SWING:
            self._forget_after(busy[0][0])
            self._extend(busy[0][0], 1 - device.utilization, by_power)
            for at, ratio in busy[1:]:
                self._extend(at, 1 - ratio, by_power)
            # The next reading's samples will replace this guess.
            latest = [idle for at, idle in by_power if at > self.until] or [1 - ratios[-1]]
            self._extend(now, sum(latest) / len(latest), by_power)
        else:
            self._extend(now, 1 - device.utilization, by_power)
        if self._edges[0] < now - 1.25 * KEPT_SECONDS:
            old = bisect_left(self._edges, now - KEPT_SECONDS) - 1
            del self._edges[:old], self._measured[:old], self._idle[:old]

    def _extend(self, end: float, idle_ratio: float, by_power: Samples) -> None:
        """The ratio says how much was idle, and the power says when."""
        if end > self.until:
            edges = [self.until, *sorted({at for at, _ in by_power if self.until < at < end}), end]
            weights = [max(0.02, _covering(by_power, at)) if by_power else 1.0 for at in edges[1:]]
            for edge, idle in zip(edges[1:], _scaled(edges, weights, idle_ratio), strict=True):
                self._append(edge, idle)

    def _forget_after(self, at: float) -> None:
        if self._edges[0] <= at < self.until:
            measured, idle, kept = (
                self._sum(self._measured, at),
                self._sum(self._idle, at),
                bisect_left(self._edges, at),
            )
            for sums, last in ((self._edges, at), (self._measured, measured), (self._idle, idle)):
                del sums[kept:]
                sums.append(last)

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


def _idle_by_power(device: Device, now: float) -> Samples:
    """Empty where the power is flat, as in a launch-bound loop."""
    power = sorted((now - age, watts) for age, watts in device.power_samples)
    low, high = min((w for _, w in power), default=0.0), max((w for _, w in power), default=0.0)
    if high <= thresholds.POWER_SWING * low:
        return []
    return [(at, max(0.0, 1 - 1.5 * (watts - low) / (high - low))) for at, watts in power]


def _covering(samples: Samples, at: float) -> float:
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
