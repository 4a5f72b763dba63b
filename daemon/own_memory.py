"""Hands memory back to the system. Left alone, the allocators keep all that the busiest moment needed."""

import ctypes
import gc
import sys

_M_ARENA_MAX = -8


class OwnMemory:
    """Make it before any thread starts."""

    def __init__(self) -> None:
        self._most_workloads = 0
        self._libc = ctypes.CDLL(None)
        self._is_glibc = hasattr(self._libc, "malloc_trim")
        if self._is_glibc:  # which cannot trim the end of a thread's own heap
            self._libc.mallopt(_M_ARENA_MAX, 1)

    def note(self, workloads: int) -> None:
        self._most_workloads = max(self._most_workloads, workloads)

    def give_back(self, workloads: int) -> None:
        """Only once half the workloads have gone, or with none, since it walks all that they hold."""
        if workloads > self._most_workloads / 2:
            return
        # The cache of attribute names keeps stray strings alive, and each one pins a whole arena.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        if self._is_glibc:
            self._libc.malloc_trim(0)
        self._most_workloads = workloads
