"""The driver's own samples since the previous reading, which tell when within it a card was idle."""

import time
from collections.abc import Callable

from stepwatch.daemon.devices.nvidia import nvml
from stepwatch.daemon.devices.polling import Polled, Tally

# A card that was wholly idle or wholly busy is spared the two calls.
MIXED_UTILIZATION = 0.02, 0.98
# The mean lags, so the gap that it shows may have begun in the reading before.
OVERLAP_SECONDS = 0.6
_MOST_MILLIWATTS = 10**7

Samples = tuple[tuple[float, float], ...]


class FineSamples:
    def __init__(self, card: nvml.Handle, interval: float, tally: Tally) -> None:
        self._card, self._interval, self._tally = card, interval, tally
        self._buffers = {
            "utilization_samples": Polled(
                lambda: self._read(nvml.utilization_samples, 100, 100), 1, interval, tally
            ),
            "power_samples": Polled(
                lambda: self._read(nvml.power_samples, 1000, _MOST_MILLIWATTS), 1, interval, tally
            ),
        }

    def read(self, utilization: float | None) -> dict[str, Samples]:
        if utilization is None or not MIXED_UTILIZATION[0] < utilization < MIXED_UTILIZATION[1]:
            return {}
        return {field: buffer.get() or () for field, buffer in self._buffers.items()}

    def _read(
        self, buffer: Callable[[nvml.Handle, int], list[tuple[int, float]]], unit: int, most: int
    ) -> Samples:
        """The driver stamps them by the wall clock."""
        now = time.time()
        since = now - self._interval - OVERLAP_SECONDS
        ages = ((now - at / 1e6, raw) for at, raw in buffer(self._card, int(since * 1e6)))
        return tuple(
            (round(max(0.0, age), 3), raw / unit) for age, raw in ages if age > -0.1 and 0 <= raw <= most
        )
