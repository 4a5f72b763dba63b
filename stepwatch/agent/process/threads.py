"""The agent's threads. `threading` does not list them, since some jobs wait for every thread that it does."""

import _thread
import os
import signal
import threading
from collections.abc import Callable

from stepwatch.agent.process.errors import ignoring

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
# Our threads block these. Otherwise a signal that the job has masked would be delivered to them.
_JOBS_SIGNALS = signal.valid_signals() - _FAULTS
# The kernel's ids of our threads. Ended ones stay, since the kernel lists a thread until it has wholly gone.
_native_ids: set[int] = set()


class HiddenThread:
    def __init__(self, work: Callable[[], None]) -> None:
        self._running, named = _thread.allocate_lock(), _thread.allocate_lock()
        self._running.acquire()
        named.acquire()
        self.ident = _thread.start_new_thread(self._run, (work, _thread.get_native_id(), named))
        named.acquire(timeout=1)

    def join(self, seconds: float = -1) -> None:
        if self._running.acquire(timeout=seconds):
            self._running.release()

    def _run(self, work: Callable[[], None], starter: int, named: _thread.LockType) -> None:
        try:
            if (own := _thread.get_native_id()) != starter:  # gevent runs this on the job's own thread
                signal.pthread_sigmask(signal.SIG_BLOCK, _JOBS_SIGNALS)
                _native_ids.add(own)
            named.release()
            work()
        finally:
            self._running.release()


def job_has_several() -> bool:
    """Whether the process has more than one thread, not counting ours."""
    with ignoring(OSError):
        alive = set(map(int, os.listdir("/proc/self/task")))
        return len(alive - _native_ids) > 1
    return threading.active_count() > 1
