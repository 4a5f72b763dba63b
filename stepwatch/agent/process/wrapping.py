"""Wrappers that a job cannot notice: they raise nothing, leave no frame and change no compiled graph."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from stepwatch.agent.imports import drop_own_frame, skip_in_warnings
from stepwatch.agent.process.errors import ignoring

if TYPE_CHECKING:
    from stepwatch.agent.agent import Agent

F = TypeVar("F", bound=Callable[..., Any])

FAILED = object()  # the result of a call that raised

# Whether a framework's compiler is reading the calling code, and not running it.
is_traced: Callable[[], bool] = bool
_hide: Callable[[CodeType, bool], None] | None = None
_hidden: dict[int, tuple[CodeType, bool]] = {}


def use_compiler(traced: Callable[[], bool], hide: Callable[[CodeType, bool], None]) -> None:
    global is_traced, _hide
    is_traced, _hide = traced, hide
    hide_from_compiler(drop_own_frame)
    for code, callees in _hidden.values():
        hide(code, callees)


def hide_from_compiler(*functions: Any, callees: bool = False) -> None:
    """Keep a compiler from making graphs of these functions and, with `callees`, of what they call."""
    for code in (function.__code__ for function in functions):
        _hidden[id(code)] = code, callees
        if _hide is not None:
            _hide(code, callees)


class _LikeBuiltin(staticmethod):  # type: ignore[type-arg]
    """A builtin that is kept in a class does not become a method, and it is pickled by its name."""

    def __reduce__(self) -> str:
        return self.__name__


def transparent(wrapper: Callable[..., Any], original: F) -> F:
    """Make `wrapper` pass for `original` with `inspect`, `pickle`, `warnings` and compilers."""
    functools.update_wrapper(skip_in_warnings(wrapper), original)
    if inspect.isfunction(original) and not hasattr(original, "__wrapped__"):
        with ignoring(ValueError, TypeError):  # `getfullargspec` does not follow `__wrapped__`
            vars(wrapper)["__signature__"] = inspect.signature(original)
    hide_from_compiler(wrapper)
    if inspect.isbuiltin(original):
        wrapper.__module__ = "os" if wrapper.__module__ == "posix" else wrapper.__module__
        return cast(F, _LikeBuiltin(wrapper))
    return cast(F, wrapper)


def timed(original: F, agent: Agent, ended: Callable[[int, Any, Any], None], name: str = "") -> F:
    """Call `ended(began, args, result)` after `original`. This is the wrapper that runs in every step.

    It keeps no state between the two, so a signal handler's error at any point leaves nothing half done.
    """
    traced, recorder, now_ns = is_traced, agent.recorder, time.perf_counter_ns

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if traced():
            return original(*args, **kwargs)
        began = now_ns() if recorder.ranges is None else recorder.begin(name)
        result = FAILED
        try:
            result = original(*args, **kwargs)
            return result
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            try:
                if agent.on or agent.revive():
                    ended(began, args, result)
            except Exception as error:
                agent.fault(error)

    hide_from_compiler(ended, callees=True)
    return transparent(wrapper, original)


def bracketed(
    original: F, before: Callable[[Any], None] | None = None, after: Callable[[Any, bool], None] | None = None
) -> F:
    """Call `before(args)` and `after(args, succeeded)`. Neither may raise."""
    traced = is_traced

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if traced():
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
