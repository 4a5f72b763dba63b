"""Keeps the agent's errors from the job, and the job's errors from the agent.

Python runs a signal handler inside whichever frame is current, so one of ours can meet the job's
`TimeoutError` or `Preempted` at any line. Such an error must always go on to the job.
"""

import re
import signal
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, TypeVar

T = TypeVar("T")


def from_signal_handler(error: BaseException) -> bool:
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    outer = error.__traceback__
    while outer is not None and (inner := outer.tb_next) is not None:
        # A handler may have replaced itself. It still shows by its argument, the frame that it interrupted.
        if inner.tb_frame.f_code in codes or _was_given(inner.tb_frame, outer.tb_frame):
            return True
        outer = inner
    return False


def _was_given(callee: FrameType, caller: FrameType) -> bool:
    if str(callee.f_globals.get("__name__")).startswith("stepwatch."):
        return False  # our own functions that walk the stack hold frames too
    values = list(callee.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value[-1:]]
    return any(value is caller for value in values)


class ignoring:
    """Like `contextlib.suppress`, but an error from one of the job's signal handlers passes."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        return isinstance(error, self._kinds) and not from_signal_handler(error)


def ask(question: Callable[..., T], *objects: Any) -> T | None:
    """Read from the job's objects, whose properties and subclasses can raise anything. None if they do."""
    try:
        return question(*objects)
    except Exception as error:
        if from_signal_handler(error):
            raise
        return None


def describe(error: BaseException) -> str:
    """For the daemon. The message of an error from the job's handler is private."""
    return type(error).__name__ if from_signal_handler(error) else repr(error)


def is_device_error(error: object) -> bool:
    """Whether a window could have caused it. An error of any other kind is the job's own."""
    if not isinstance(error, RuntimeError | MemoryError):
        return False
    text = f"{type(error).__name__} {ask(str, error)}"
    return re.search("Memory|Accelerator|CUDA|CUBLAS|CUDNN|NCCL|NPU|ACL", text) is not None
