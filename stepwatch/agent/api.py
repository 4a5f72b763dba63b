"""The three calls that a job may make. Every Python process may load this, so it imports almost nothing."""

from __future__ import annotations

import os
import sys

from stepwatch.agent.frameworks import FRAMEWORKS
from stepwatch.agent.imports import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import ParamSpec, TypeVar

    from stepwatch.agent.agent import Agent

    P = ParamSpec("P")
    R = TypeVar("R")

_started = False
_agent: Agent | None = None
_is_traced: Callable[[], bool] = bool


def start(name: str | None = None) -> None:
    """Watch this process's training loop, as `stepwatch run` would. `name` names the workload."""
    global _started
    if name is not None:
        os.environ["STEPWATCH_NAME"] = name
    if _started or is_disabled(os.environ):
        return
    _started = True
    for framework in FRAMEWORKS:
        when_imported(framework, lambda name=framework: _use(name))  # type: ignore[misc]


def is_disabled(environment: Mapping[str, str]) -> bool:
    return environment.get("STEPWATCH_DISABLE", "").lower() not in ("", "0", "false", "no")


def step() -> None:
    """Mark the end of a step in a loop with no optimiser. From the first call on, only these count."""
    if not _is_traced():
        _record("explicit_step")


class section:
    """Time a region of the loop, as a context manager or a decorator. Sections may nest."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        if not _is_traced():
            _record("enter_section", self.name)

    def __exit__(self, *exception: object) -> None:
        if not _is_traced():
            _record("leave_section", self.name)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        from stepwatch.agent.sections import timed

        return timed(function, self, self._pause)

    def _pause(self) -> None:
        if not _is_traced():
            _record("pause_section", self.name)


def _record(action: str, *names: object) -> None:
    if (agent := _agent or current_agent()) is not None:
        try:
            if agent.on or agent.revive():
                getattr(agent.recorder, action)(*[str(name)[:100] for name in names])
        except Exception as error:
            agent.fault(error)


def current_agent() -> Agent | None:
    """None if it has been disabled."""
    global _agent
    start()
    if _started and _agent is None:
        from stepwatch.agent.agent import Agent

        _agent = Agent()
    return _agent


def _use(framework: str) -> None:
    global _is_traced
    from stepwatch.agent.process import wrapping

    __import__(module := f"stepwatch.agent.frameworks.{framework}.framework")
    if (agent := current_agent()) is not None:
        agent.use(sys.modules[module].FRAMEWORK)
        _is_traced = wrapping.is_traced
        wrapping.hide_from_compiler(step, section.__init__, section.__enter__, section.__exit__)
        wrapping.hide_from_compiler(_record, callees=True)
