"""Temporary hooks into torch that exist only while a window is open."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from stepwatch.agent.wrapping import around, hide_from_compiler

MAX_RANGES = 20_000
# torch's own ranges for what the agent stamps anyway.
_ALREADY_STAMPED = ("enumerate(DataLoader)#", "Optimizer.step#", "ProfilerStep#")


class Ranges:
    """Stamps the training thread's ranges, with the job's `record_function`s, which the trace leaves out."""

    def __init__(self) -> None:
        self.stamped: list[tuple[str, str, int, int]] = []
        self._thread = threading.get_ident()
        self._open: dict[int, int] = {}
        self._class: Any = sys.modules["torch"].autograd.profiler.record_function
        self._originals = enter, leave = self._class.__enter__, self._class.__exit__
        hide_from_compiler(Ranges._entered, Ranges._left, _nothing, callees=True)
        self._class.__enter__ = around(enter, self._entered, _nothing)
        self._class.__exit__ = around(leave, self._left, _nothing)

    def add(self, kind: str, name: str, start: int, end: int) -> None:
        if len(self.stamped) < MAX_RANGES:
            self.stamped.append((kind, name, start, end))

    def unhook(self) -> None:
        self._class.__enter__, self._class.__exit__ = self._originals

    def _entered(self, args: Any) -> None:
        if threading.get_ident() == self._thread:
            self._open[id(args[0])] = time.perf_counter_ns()

    def _left(self, args: Any) -> None:
        start = self._open.pop(id(args[0]), None)
        if start is not None and not (name := str(args[0].name)).startswith(_ALREADY_STAMPED):
            self.add("user", name[:200], start, time.perf_counter_ns())


def _nothing(token: Any, args: Any, result: Any) -> None:
    pass


def before_each_forward(action: Callable[[], None]) -> Callable[[], None]:
    """Call `action` before every module's forward pass. Returns the function that undoes this."""

    def hook(module: Any, inputs: Any) -> None:
        action()

    handle = sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(hook)
    return handle.remove  # type: ignore[no-any-return]
