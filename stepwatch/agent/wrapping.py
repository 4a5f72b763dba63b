"""Wrappers that a job cannot notice: they raise nothing, leave no frame and change no compiled graph."""

from __future__ import annotations

import functools
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from stepwatch.agent.imports import drop_own_frame
from stepwatch.agent.stacks import origin_of

F = TypeVar("F", bound=Callable[..., Any])

FAILED = object()  # the result of a call that raised


def around(original: F, enter: Callable[[Any], Any], leave: Callable[[Any, Any, Any], None]) -> F:
    """Call `enter(args)` before `original` and, unless that gave None, `leave(token, args, result)` after."""
    is_compiling = sys.modules["torch"].compiler.is_compiling

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        token = enter(args)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            leave_failed(error, leave, token, args)
            raise
        if token is not None:
            leave(token, args, result)
        return result

    hide_from_compiler(wrapper)
    return cast(F, wrapper)


def leave_failed(error: BaseException, leave: Callable[[Any, Any, Any], None], token: Any, args: Any) -> None:
    """Also takes the calling wrapper's frame out of the traceback."""
    if token is not None:
        leave(token, args, FAILED)
    drop_own_frame(error)


def preceded(original: F, action: Callable[[], None]) -> F:
    """Call `action()` before `original`, also while torch compiles."""

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        action()
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise

    hide_from_compiler(wrapper)
    return cast(F, wrapper)


def guarded(method: F, *, ends_routine: bool = True) -> F:
    """For the recorder's entry points: a fault of ours turns the agent off, and the job goes on."""

    @functools.wraps(method)
    def guard(recorder: Any, *args: Any) -> Any:
        if recorder.inert:
            return None
        if ends_routine:
            recorder.routine.on = False
        try:
            return method(recorder, *args)
        except Exception as error:
            recorder.fault(error)
            return None

    return cast(F, guard)


def guarded_in_routine(method: F) -> F:
    """For entry points that change nothing about the step under way."""
    return guarded(method, ends_routine=False)


def raised_by_job(error: BaseException) -> bool:
    """Whether one of the job's signal handlers, which can run inside any of our frames, raised this."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    traceback = error.__traceback__
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if code in handlers or origin_of(code.co_filename) in ("user", "library"):
            return True
        traceback = traceback.tb_next
    return False


def hide_from_compiler(*functions: Any, callees: bool = False) -> None:
    """Keep torch.compile from making graphs of these functions and, with `callees`, of what they call."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    for function in functions:
        if hasattr(frames, "set_code_exec_strategy"):
            actions = frames._FrameAction
            strategy = frames._FrameExecStrategy(actions.SKIP, actions.SKIP if callees else actions.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, strategy)
        else:
            frames.skip_code(function.__code__)
