"""A wall clock that is off by as much as a test says, for the processes that preload it."""

from tests.support.tools import build_library

_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long offset(void) {
    char text[32] = "";
    return readlink(getenv("CLOCK_OFFSET"), text, sizeof text - 1) > 0 ? atol(text) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME)
        now->tv_sec += offset();
    return result;
}

/* A Python built for an old glibc waits until a wall time, which the kernel reads on the true clock. */
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    int (*wait)(sem_t *, const struct timespec *) = dlsym(RTLD_NEXT, "sem_timedwait");
    struct timespec unskewed = {deadline->tv_sec - offset(), deadline->tv_nsec};
    return wait(semaphore, &unskewed);
}
"""


class SkewedClock:
    def __init__(self, folder, seconds):
        library, self._link = folder / "clock.so", folder / "clock-offset"
        build_library(library, _SOURCE)
        self.env = {"LD_PRELOAD": library, "CLOCK_OFFSET": self._link}
        self.set(seconds)

    def set(self, seconds):
        draft = self._link.with_suffix(".draft")
        draft.symlink_to(str(seconds))
        draft.replace(self._link)
