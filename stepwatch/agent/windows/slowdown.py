"""How much a window has slowed the units that it recorded."""

import math
from itertools import pairwise

from stepwatch.protocol import overdue_after


def slowdown_ns(marks: list[int], usual_ns: float, *, queued_ns: int) -> int:
    """`queued_ns` is the work that the device had left at the end. A stall is the job's own, and no cost."""
    if math.isinf(usual_ns):
        return 0
    lengths = [end - start for start, end in pairwise(marks)]
    # The profiler slows all units alike, so a unit that stands out holds a stall.
    steady = int(max(usual_ns, min(lengths)) if len(lengths) > 1 else usual_ns)
    spent = sum(steady if length > overdue_after(steady) else length for length in lengths)
    return int(max(0, spent + queued_ns - len(lengths) * usual_ns))
