"""The thread that torch's profiler starts at its first use, to poll for settings."""

import contextlib
import ctypes
import functools
import os
import sys


@functools.cache
def end_before_forks() -> None:
    """A forked child would wait for it forever, in the destructors that run at a normal exit."""
    with contextlib.suppress(OSError, AttributeError):  # a torch that does not export these
        # PyDLL keeps the GIL, so two threads that fork at once do not both join it.
        library = ctypes.PyDLL(sys.modules["torch._C"].__file__)
        poller = library._ZN9libkineto12ConfigLoader8instanceEv
        stop = library._ZN9libkineto12ConfigLoader10stopThreadEv
        poller.restype, stop.restype = ctypes.c_void_p, None
        os.register_at_fork(before=functools.partial(stop, ctypes.c_void_p(poller())))
