"""What Linux tells of this process and its threads. Elsewhere each gives its harmless default."""

import os
import threading
import time

from stepwatch.agent.process.errors import ignoring
from stepwatch.agent.process.files import read_bytes


def process_age() -> float:
    with ignoring(OSError, AttributeError, ValueError, IndexError):
        ticks = int(read_bytes("/proc/self/stat").rpartition(b")")[2].split()[19])
        return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"))
    return 0.0


def main_native_id() -> int:
    """After a fork, older Pythons go on giving the id that the thread had in the parent."""
    given = threading.main_thread().native_id or 0
    return given if os.path.exists(f"/proc/self/task/{given}") else os.getpid()


def cpu_seconds(native_id: int) -> float:
    """By the kernel's id, since `pthread_getcpuclockid` can crash on a thread that has just ended."""
    try:
        return time.clock_gettime(~native_id << 3 | 6)
    except (OSError, OverflowError):
        return 0.0


class TaskFile:
    """One file of /proc/self/task, kept open: each call that releases the GIL costs the job a hand-over."""

    def __init__(self, name: str) -> None:
        self._name, self._thread, self._descriptor = name, 0, -1

    def read(self, native_id: int) -> bytes:
        try:
            if native_id != self._thread:
                old, self._descriptor, self._thread = self._descriptor, -1, native_id
                if old >= 0:
                    os.close(old)
                self._descriptor = os.open(f"/proc/self/task/{native_id}/{self._name}", os.O_RDONLY)
            return os.pread(self._descriptor, 128, 0)
        except OSError:
            return b""
