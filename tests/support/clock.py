"""A wall clock that is off by as much as a test says, for the processes that preload it."""

import subprocess

from tests.support.tools import require_tool

_SOURCE = r"""
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    char offset[32] = "";
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && readlink(getenv("CLOCK_OFFSET"), offset, sizeof offset - 1) > 0)
        now->tv_sec += atol(offset);
    return result;
}
"""


class SkewedClock:
    def __init__(self, folder, seconds):
        library, self._link = folder / "clock.so", folder / "clock-offset"
        command = [require_tool("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        self.env = {"LD_PRELOAD": library, "CLOCK_OFFSET": self._link}
        self.set(seconds)

    def set(self, seconds):
        draft = self._link.with_suffix(".draft")
        draft.symlink_to(str(seconds))
        draft.replace(self._link)
