"""Whether a window has left kernel launches slower, which is all that it can do to a job's speed."""

import time

from stepwatch.agent.frameworks.torch import private

TRIES = 24

now_ns = time.perf_counter_ns


class LaunchCost:
    """Launches are timed against plain Python, so neither a slower host nor a larger batch shows."""

    def __init__(self) -> None:
        self._before: float | None = None

    def measure_before(self) -> None:
        """Only before the first window are launches known to be untouched."""
        self._before = self._before or _relative_cost()

    def ratio(self) -> float | None:
        after = _relative_cost()
        return after / self._before if after and self._before else None


def _relative_cost() -> float | None:
    """Call with the device idle. The fastest of each counts, since other threads can only add time."""
    if (launch := private.EMPTY_KERNEL.find()) is None:
        return None
    launches, references = [], []
    for _ in range(TRIES):
        began = now_ns()
        launch(0)
        launched = now_ns()
        sum(range(200))
        references.append(now_ns() - launched)
        launches.append(launched - began)
    return min(launches) / max(1, min(references))
