"""Stamps the start and the end of each garbage collection, without running any bytecode.

Python drops an exception from a `gc.callbacks` function. If that were Python code, the job's signal
handlers would run inside it after each long collection, and SIGTERM or Ctrl-C would be lost.
"""

import functools
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any


def gc_callback(note: Callable[[tuple[str, int]], None]) -> Callable[[str, Any], Any]:
    """`note` must be a builtin, such as a deque's `append`. It gets `("start", ns)` and `("stop", ns)`."""

    def stamping(phase: str) -> property:
        stamps = zip(repeat(phase), iter(time.perf_counter_ns, None))
        return property(functools.partial(next, map(note, stamps)))

    # The collector calls `callback(phase, info)`, which here is `getattr(phases, phase, info)`.
    phases = type("Phases", (), {"start": stamping("start"), "stop": stamping("stop")})
    return functools.partial(getattr, phases())
