"""Gives back the memory that a driver's library has filled with zeros, and holds nothing in."""

import contextlib
import ctypes
import os
import struct
import threading
from collections.abc import Iterator
from itertools import groupby

_MADV_DONTNEED = 4  # such a page reads as zeros again, and comes back when it is written
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_LOADED, _WRITABLE = 1, 2


def release_blank_pages(library: str, *, bystanders: str) -> None:
    """Of the static arrays of the loaded library whose file name starts so. Does nothing outside Linux.

    A thread of that library could write to a page between the look at it and its release. So nothing is
    released unless every thread is Python's, or has a name that starts with `bystanders`.
    """
    with contextlib.suppress(OSError):
        if not all(name.startswith(bystanders) for name in _foreign_threads()):
            return
        size, madvise = os.sysconf("SC_PAGE_SIZE"), ctypes.CDLL(None).madvise
        blank = bytes(size)
        for start, end in _static_arrays(library):
            whole_pages = range(start + -start % size, end - end % size, size)
            for is_blank, run in groupby(whole_pages, lambda at: ctypes.string_at(at, size) == blank):
                if is_blank:
                    pages = list(run)
                    madvise(ctypes.c_void_p(pages[0]), ctypes.c_size_t(size * len(pages)), _MADV_DONTNEED)


def _foreign_threads() -> Iterator[str]:
    ours = {str(thread.native_id) for thread in threading.enumerate()}
    for thread in set(os.listdir("/proc/self/task")) - ours:
        with open(f"/proc/self/task/{thread}/comm", errors="replace") as name:
            yield name.read()


def _static_arrays(library: str) -> Iterator[tuple[int, int]]:
    """From the ELF headers, since the kernel's list joins them with any memory that lies beside them."""
    with open("/proc/self/maps", errors="replace") as maps:
        rows = (line.split(maxsplit=5) for line in maps)
        first = next((row for row in rows if os.path.basename(row[-1]).startswith(library)), None)
    base = int(first[0].partition("-")[0], 16) if first and first[1].startswith("r") else 0
    if not base or ctypes.string_at(base, 6) != _ELF_64_LITTLE_ENDIAN:
        return
    table, row_size, count = struct.unpack("<32xQ14xHH", ctypes.string_at(base, 58))
    headers = (ctypes.string_at(base + table + row_size * number, 48) for number in range(count))
    segments = [row for header in headers if (row := struct.unpack("<II8xQ8xQQ", header))[0] == _LOADED]
    for _, flags, address, in_file, in_memory in segments:
        if flags & _WRITABLE:
            start = base + address - segments[0][2]
            yield start + in_file, start + in_memory
