"""Makes the main thread run a function, whatever it is doing, as a signal handler.

torch's profiler stops only on the thread that started it, and that thread may never meet another hook.
"""

import _thread
import dis
import re
import threading
import types
from collections.abc import Callable
from signal import SIG_DFL, SIGURG, getsignal, pthread_kill, signal

from stepwatch.agent.process.errors import ignoring
from stepwatch.agent.process.files import read_bytes
from stepwatch.agent.process.frames import all_frames

# Few programs use this signal, and its default is to do nothing, so a late one is harmless.
SIGNAL = SIGURG
# Python resumes the waits of these modules and functions after a signal.
_WAITING_MODULES = {
    *("threading", "queue", "selectors", "socket", "ssl", "subprocess"),
    *("multiprocessing", "concurrent"),
}
_WAITING_CALLS = {"sleep", "acquire", "waitpid"}


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class Alarm:
    def __init__(self, handler: Callable[[int, types.FrameType | None], None]) -> None:
        self._handler = handler

    def obstacle(self) -> str | None:
        if not isinstance(_thread.start_new_thread, types.BuiltinFunctionType):
            return "green_threads"  # under gevent our threads run only when the job yields
        # The kernel is asked first, since the main thread may arm the alarm between the two looks.
        caught = _is_caught()
        handler = getsignal(SIGNAL)
        if handler == self._handler or (handler == SIG_DFL and not (caught and _is_caught())):
            return None
        return "signal_in_use"

    def arm(self) -> None:
        signal(SIGNAL, self._handler)

    def disarm(self) -> None:
        if getsignal(SIGNAL) == self._handler:
            signal(SIGNAL, SIG_DFL)

    def ring(self) -> None:
        """Call on another thread. Native code gets no real signal, since it may not expect EINTR."""
        main = threading.main_thread().ident
        if main is None or getsignal(SIGNAL) != self._handler:
            return
        if (frame := all_frames().get(main)) is not None and _waits_in_python(frame):
            pthread_kill(main, SIGNAL)
        else:
            _thread.interrupt_main(SIGNAL)


def _waits_in_python(frame: types.FrameType) -> bool:
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _WAITING_MODULES:
        return True
    if _WAITING_CALLS.isdisjoint(frame.f_code.co_names):
        return False
    line = [range(start, end) for start, end, number in frame.f_code.co_lines() if number == frame.f_lineno]
    return any(
        type(each.argval) is str and each.argval in _WAITING_CALLS and any(each.offset in s for s in line)
        for each in dis.get_instructions(frame.f_code)
    )


def _is_caught() -> bool:
    """By any handler. Python does not know those of native libraries, such as Go's runtime."""
    with ignoring(OSError):
        if caught := re.search(rb"SigCgt:\s*(\w+)", read_bytes("/proc/self/status")):
            return bool(int(caught[1], 16) >> (SIGNAL - 1) & 1)
    return False
