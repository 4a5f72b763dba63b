"""How much of a GPU's memory windows may take.

Each time that CUPTI is attached it takes device memory, and no way of detaching it gives all of that back.
"""

from stepwatch.protocol import Message

KEPT_BY_A_WINDOW = 600_000  # bytes, as `benchmarks/soak.py` measures them
# With what an open window holds, and the driver's steps of 2 MiB, a job never gives up more than 128 MiB.
MOST_KEPT = 112 << 20
SHARE_OF_SPARE = 0.1
# An open window holds 13 MB more, and without them its trace has no kernels.
LEAST_SPARE = 64 << 20


class CuptiMemoryBudget:
    def __init__(self) -> None:
        self.used_ratio = 0.0  # of what windows may keep, once the next one has closed
        self._kept = 0

    @property
    def is_full(self) -> bool:
        return self.used_ratio >= 1

    def look(self, free_bytes: int, allocator: Message | None) -> None:
        # A job that has emptied its cache will want its peak again.
        released = max(0, allocator["peak_bytes"] - allocator["reserved_bytes"]) if allocator else 0
        spare = free_bytes - released
        if spare < LEAST_SPARE:
            self.used_ratio = 1.0
        else:
            allowed = min(MOST_KEPT, SHARE_OF_SPARE * (spare + self._kept))
            self.used_ratio = min(1.0, (self._kept + KEPT_BY_A_WINDOW) / allowed)

    def window_closed(self) -> None:
        self._kept += KEPT_BY_A_WINDOW
