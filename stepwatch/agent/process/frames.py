"""Reads the frames of a thread that may run on meanwhile."""

import gc
import operator
import sys
import threading
from collections.abc import Callable
from functools import partial
from itertools import chain, compress, takewhile
from types import FrameType
from typing import Any


def all_frames() -> dict[int, FrameType]:
    """The innermost of each other thread. There are none without the GIL, which holds a thread still."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return {}
    frames: dict[int, FrameType] = _uncollected(sys._current_frames)
    # Our own would close a cycle, which would keep the job's frames and their tensors until a collection.
    frames.pop(threading.get_ident(), None)
    return frames


def outwards(frame: FrameType | None) -> list[FrameType]:
    """The frame and its callers."""
    frames = [] if frame is None else [frame]
    # The list is read as it grows, so that the whole walk is one call that runs no bytecode.
    _uncollected(partial(frames.extend, takewhile(bool, map(operator.attrgetter("f_back"), frames))))
    return frames


def _uncollected(builtin: Callable[[], Any]) -> Any:
    """Python 3.11 may collect garbage as it makes a frame's object. A finaliser can then let the frame's own
    thread return from it, and the process crashes or deadlocks."""
    if sys.version_info >= (3, 11) and sys.version_info < (3, 12):
        results: list[Any] = []
        # No bytecode runs between these calls, so the job never finds its collector switched.
        calls = chain((gc.isenabled, gc.disable, builtin), compress([gc.enable], results))
        try:
            results.extend(map(operator.call, calls))
        finally:
            if len(results) == 2 and results[0]:  # the builtin has failed
                gc.enable()
        return results[2]
    return builtin()
