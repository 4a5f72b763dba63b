"""Whether a window has left kernel launches slower, which is all that it can do to a job's speed."""

import marshal
import time

from stepwatch.agent.frameworks.torch import private

TRIES = 64
# Packing this is varied native work, which a busy sibling core slows much as it slows a launch. A tight
# loop's time swings too widely, and an operator would be seen by the job's dispatch modes.
REFERENCE = {"a": [1, 2.5, None], "b": ("x", {3})}

now_ns = time.perf_counter_ns


class LaunchCost:
    """Launches are timed against work on the host, so neither a slower host nor a larger batch shows."""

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
        marshal.loads(marshal.dumps(REFERENCE))
        references.append(now_ns() - launched)
        launches.append(launched - began)
    return min(launches) / max(1, min(references))
