"""Estimates, while a window is open, how much memory the profiler's events have taken.

torch cannot be asked. But the events grow steadily and are never freed, while the job's own memory jumps
and comes back. So the estimate follows the process's growth up to a rate, and falls whenever that falls.
"""

import ctypes
import os
import time

from stepwatch.agent.process.errors import ignoring
from stepwatch.agent.process.files import read_bytes

# In bytes a second. A loop of the smallest operators, with shapes, records 640 MB on a fast core.
FASTEST_RECORDING = 750e6
WINDOWS_TO_FILL_POOLS = 20


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo`. Its fields wrap around at 4 GiB, which leaves their differences right."""

    _fields_ = (("values", ctypes.c_uint32 * 10),)


_MAPPED, _IN_USE = 4, 7
_mallinfo = getattr(ctypes.CDLL(None), "mallinfo", None)
if _mallinfo is not None:
    _mallinfo.restype = _HeapFigures


def resident_bytes() -> int:
    """Without what is shared, such as a loader's batches and mapped files."""
    with ignoring(OSError):
        _, resident, shared, *_ = map(int, read_bytes("/proc/self/statm").split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _heap_bytes() -> int:
    figures = _mallinfo().values if _mallinfo is not None else bytes(10)
    return int(figures[_MAPPED] + figures[_IN_USE])


class Growth:
    """By the heap too, since events that reuse the job's free heap add nothing to its resident size."""

    def __init__(self) -> None:
        self.bytes = 0.0
        self._first = resident_bytes(), _heap_bytes()
        self._total, self._measured_at = 0, time.perf_counter()

    def measure(self) -> None:
        heap = ctypes.c_int32(_heap_bytes() - self._first[1]).value
        total, now = max(0, resident_bytes() - self._first[0], heap), time.perf_counter()
        grown = min(max(0, total - self._total), FASTEST_RECORDING * (now - self._measured_at))
        self.bytes = min(self.bytes + grown, total)
        self._total, self._measured_at = total, now


class Leak:
    """What windows have added to the process for good, once the first of them have filled torch's pools."""

    def __init__(self) -> None:
        self.bytes = self._windows = self._filled_bytes = 0

    def window_closed(self, resident_at_start: int) -> None:
        self._windows, resident = self._windows + 1, resident_bytes()
        if self._windows <= WINDOWS_TO_FILL_POOLS:
            self._filled_bytes = resident
        else:
            # What the allocator gives back between windows was no leak.
            self.bytes = max(0, min(self.bytes + resident - resident_at_start, resident - self._filled_bytes))
