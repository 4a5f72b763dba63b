"""Wrappers that a job cannot notice: they raise nothing, leave no frame and change no compiled graph."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from stepwatch.agent import private
from stepwatch.agent.errors import ignoring
from stepwatch.agent.imports import drop_own_frame, skip_in_warnings

F = TypeVar("F", bound=Callable[..., Any])

FAILED = object()  # the result of a call that raised


class _LikeBuiltin(staticmethod):  # type: ignore[type-arg]
    """A builtin that is kept in a class does not become a method, and it is pickled by its name."""

    def __reduce__(self) -> str:
        return self.__name__


def transparent(wrapper: Callable[..., Any], original: F) -> F:
    """Make `wrapper` pass for `original` with `inspect`, `warnings` and torch.compile."""
    functools.update_wrapper(skip_in_warnings(wrapper), original)
    if inspect.isfunction(original) and not hasattr(original, "__wrapped__"):
        with ignoring(ValueError, TypeError):  # `getfullargspec` does not follow `__wrapped__`
            vars(wrapper)["__signature__"] = inspect.signature(original)
    hide_from_compiler(wrapper)
    if inspect.isbuiltin(original):
        wrapper.__module__ = "os" if wrapper.__module__ == "posix" else wrapper.__module__
        return cast(F, _LikeBuiltin(wrapper))
    return cast(F, wrapper)


def around(
    original: F, enter: Callable[[Any], Any], leave: Callable[[Any, Any, Any], None] | None = None
) -> F:
    """Call `enter(args)` before `original` and, unless that gave None, `leave(token, args, result)` after."""
    is_compiling = sys.modules["torch"].compiler.is_compiling

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        token = enter(args)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            leave_failed(error, leave, token, args)
            raise
        if token is not None and leave is not None:
            leave(token, args, result)
        return result

    return transparent(wrapper, original)


def leave_failed(
    error: BaseException, leave: Callable[[Any, Any, Any], None] | None, token: Any, args: Any
) -> None:
    """Also takes the calling wrapper's frame out of the traceback."""
    if token is not None and leave is not None:
        leave(token, args, FAILED)
    drop_own_frame(error)


def bracketed(
    original: F, before: Callable[[Any], None] | None = None, after: Callable[[Any, bool], None] | None = None
) -> F:
    """Call `before(args)` and `after(args, succeeded)`, even while some thread compiles or exports."""
    is_traced = sys.modules["torch"].compiler.is_dynamo_compiling if "torch" in sys.modules else bool

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(*args, **kwargs)
        succeeded = False
        try:
            if before is not None:
                before(args)
            result = original(*args, **kwargs)
            succeeded = True
            return result
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            if after is not None:
                after(args, succeeded)

    return transparent(wrapper, original)


def guarded(method: F, *, ends_routine: bool = True) -> F:
    """For the recorder's entry points: a fault of ours turns the agent off, and the job goes on."""

    @functools.wraps(method)
    def guard(recorder: Any, *args: Any) -> Any:
        if recorder.inert:
            return None
        try:
            if recorder.forked or recorder.collections:
                recorder.catch_up_on_builtins()
                if recorder.inert:
                    return None
            if ends_routine:
                recorder.routine.on = False
            return method(recorder, *args)
        except Exception as error:
            recorder.fault(error)
            return None

    return cast(F, guard)


def guarded_in_routine(method: F) -> F:
    """For entry points that change nothing about the step under way."""
    return guarded(method, ends_routine=False)


def hide_from_compiler(*functions: Any, callees: bool = False) -> None:
    """Keep torch.compile from making graphs of these functions and, with `callees`, of what they call."""
    names = private.SET_COMPILE_STRATEGY, private.COMPILE_STRATEGY, private.COMPILE_ACTION
    set_strategy, strategy, actions = found = [name.find() for name in names]
    for function in functions:
        if None not in found:
            set_strategy(
                function.__code__, strategy(actions.SKIP, actions.SKIP if callees else actions.DEFAULT)
            )
        elif (skip_code := private.SKIP_CODE.find()) is not None:
            skip_code(function.__code__)
