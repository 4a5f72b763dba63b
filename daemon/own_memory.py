"""Hands memory back to the system. Left alone, the allocators keep all that the busiest moment needed."""

import ctypes
import gc
import sys

_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


def trim_heap() -> None:
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)


class OwnMemory:
    """Make it before any thread starts."""

    def __init__(self) -> None:
        self._most_workloads = 0
        if _IS_GLIBC:  # which cannot trim the end of a thread's own heap
            _LIBC.mallopt(_M_ARENA_MAX, 1)

    def note(self, workloads: int) -> None:
        self._most_workloads = max(self._most_workloads, workloads)

    def give_back(self, workloads: int) -> None:
        """Only once half the workloads have gone, or with none, since it walks all that they hold."""
        if workloads > self._most_workloads / 2:
            return
        # The cache of attribute names keeps stray strings alive, and each one pins a whole arena.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        trim_heap()
        self._most_workloads = workloads
