"""The three calls that a job may make. Every Python process may load this, so it imports almost nothing."""

from __future__ import annotations

import os
import sys

from stepwatch.agent.imports import skip_in_warnings, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec, TypeVar

    from stepwatch.agent.recorder import Recorder

    P = ParamSpec("P")
    R = TypeVar("R")

_started = False
_recorder: Recorder | None = None


def start(name: str | None = None) -> None:
    """Watch this process's training loop, as `stepwatch run` would. `name` names the workload."""
    global _started
    if name is not None:
        os.environ["STEPWATCH_NAME"] = name
    if _started or os.environ.get("STEPWATCH_DISABLE", "").lower() not in ("", "0", "false", "no"):
        return
    _started = True
    when_imported("torch", _hook_torch)


def step() -> None:
    """Mark the end of a step in a loop with no optimiser. From the first call on, only these count."""
    if not _is_compiling() and (recorder := _current_recorder()) is not None:
        recorder.explicit_step()


class section:
    """Time a region of the loop, as a context manager or a decorator. Sections may nest."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        if not _is_compiling() and (recorder := _current_recorder()) is not None:
            recorder.enter_section(self.name)

    def __exit__(self, *exception: object) -> None:
        if not _is_compiling() and _recorder is not None:
            _recorder.leave_section(self.name)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        import functools

        @functools.wraps(function)
        @skip_in_warnings
        def timed(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return timed


def _not_compiling() -> bool:
    return False


_is_compiling: Callable[[], bool] = _not_compiling


def _current_recorder() -> Recorder | None:
    global _recorder
    if _recorder is None:
        start()
        if _started and _recorder is None:
            from stepwatch.agent.recorder import Recorder

            _recorder = Recorder()
    return _recorder


def _hook_torch() -> None:
    global _is_compiling
    from stepwatch.agent import hooks, wrapping

    recorder = _current_recorder()
    if recorder is not None:
        _is_compiling = sys.modules["torch"].compiler.is_compiling
        wrapping.hide_from_compiler(step, section.__init__, section.__enter__, section.__exit__)
        hooks.install(recorder)
