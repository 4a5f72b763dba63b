"""The clock by which stored windows age."""

import contextlib
import os
import time
from pathlib import Path


class StoreClock:
    """Starts as Unix time, and then runs only while a daemon does, whatever the wall clock says.

    A clock that was set forward cannot be told from a long stop, and would expire the whole store.
    """

    def __init__(self, path: Path) -> None:
        # The reading is kept as the file's time, which changes in one step and needs no disk space.
        self._path = path
        try:
            start = path.stat().st_mtime_ns
        except FileNotFoundError:
            start = time.time_ns()
            with contextlib.suppress(OSError):
                path.touch()
        self._origin = start - time.monotonic_ns()
        self.now_ns()

    def now_ns(self) -> int:
        now = self._origin + time.monotonic_ns()
        with contextlib.suppress(OSError):
            os.utime(self._path, ns=(now, now))
        return now
