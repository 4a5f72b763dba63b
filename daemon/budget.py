"""What one process's overhead has used of its budget, since it connected."""

# At this utilisation the host runs ahead of the device, and its microseconds delay nothing.
HIDING_UTILIZATION = 0.97


class Budget:
    def __init__(self, now: float) -> None:
        self.always_on_seconds = 0.0
        self._since = now
        self._reported: float | None = None

    def reported(self, always_on_seconds: float, utilization: float | None) -> None:
        if self._reported is not None and (utilization or 0.0) < HIDING_UTILIZATION:
            self.always_on_seconds += max(0.0, always_on_seconds - self._reported)
        self._reported = always_on_seconds

    def left_for_windows(self, budget: float, now: float) -> tuple[float, float]:
        """As a share of the time, and as seconds so far."""
        elapsed = max(now - self._since, 1e-3)
        seconds = budget * elapsed - self.always_on_seconds
        return seconds / elapsed, seconds
