"""The thread that torch's profiler starts at its first use, to poll for settings.

A forked child would wait for it forever, in the destructors that run at a normal exit.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable


def end() -> None:
    """Not just after its start, when it can miss the call to wake and take 5 s to end."""
    _stopper()()


@functools.cache
def end_before_forks() -> None:
    """For a fork that comes before the first window has closed."""
    os.register_at_fork(before=_stopper())


@functools.cache
def _stopper() -> Callable[[], None]:
    try:
        # PyDLL keeps the GIL, so two threads that fork at once do not both join it.
        library = ctypes.PyDLL(sys.modules["torch._C"].__file__)
        poller = library._ZN9libkineto12ConfigLoader8instanceEv
        stop = library._ZN9libkineto12ConfigLoader10stopThreadEv
    except (OSError, AttributeError):  # a torch that does not export these
        return lambda: None
    poller.restype, stop.restype = ctypes.c_void_p, None
    return functools.partial(stop, ctypes.c_void_p(poller()))
