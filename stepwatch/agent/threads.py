"""The agent's threads. `threading` does not list them, since some jobs wait for every thread that it does."""

from __future__ import annotations

import _thread
import signal
from collections.abc import Callable

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
# Or a signal that the job blocks, to take it later, would come to us at once.
_JOBS_SIGNALS = signal.valid_signals() - _FAULTS


class HiddenThread:
    def __init__(self, work: Callable[[], None]) -> None:
        self._running = _thread.allocate_lock()
        self._running.acquire()
        self.ident = _thread.start_new_thread(self._run, (work, _thread.get_native_id()))

    def join(self, seconds: float = -1) -> None:
        if self._running.acquire(timeout=seconds):
            self._running.release()

    def _run(self, work: Callable[[], None], starter: int) -> None:
        try:
            if _thread.get_native_id() != starter:  # gevent runs this on the job's own thread
                signal.pthread_sigmask(signal.SIG_BLOCK, _JOBS_SIGNALS)
            work()
        finally:
            self._running.release()
