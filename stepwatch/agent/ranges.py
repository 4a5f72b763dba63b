"""Temporary hooks into torch that exist only while a window is open."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from stepwatch.agent.handover import Nvtx
from stepwatch.agent.wrapping import around, hide_from_compiler

MAX_RANGES = 20_000
# torch's own ranges for what the agent stamps anyway.
_ALREADY_STAMPED = ("enumerate(DataLoader)#", "Optimizer.step#", "ProfilerStep#")


class Ranges:
    """Stamps the training thread's ranges, with the job's `record_function`s, which the trace leaves out."""

    def __init__(self, nvtx: Nvtx | None) -> None:
        self.stamped: list[tuple[str, str, int, int]] = []
        self._nvtx = nvtx
        self._thread = threading.get_ident()
        self._open: dict[int, int] = {}
        self._class: Any = getattr(sys.modules.get("torch.autograd.profiler"), "record_function", None)
        if self._class is not None:
            self._originals = enter, leave = self._class.__enter__, self._class.__exit__
            hide_from_compiler(Ranges._entered, Ranges._left, _nothing, callees=True)
            self._class.__enter__ = around(enter, self._entered, _nothing)
            self._class.__exit__ = around(leave, self._left, _nothing)

    def begin(self, name: str) -> None:
        if self._nvtx is not None and threading.get_ident() == self._thread:
            self._nvtx.begin(name)

    def add(self, kind: str, name: str, start: int, end: int) -> None:
        if self._nvtx is not None:
            self._nvtx.end(name)
        elif len(self.stamped) < MAX_RANGES:
            self.stamped.append((kind, name, start, end))

    def unhook(self) -> None:
        if self._nvtx is not None:
            self._nvtx.end_all()
        if self._class is not None:
            self._class.__enter__, self._class.__exit__ = self._originals

    def _entered(self, args: Any) -> None:
        if threading.get_ident() == self._thread and not str(args[0].name).startswith(_ALREADY_STAMPED):
            self._open[id(args[0])] = time.perf_counter_ns()
            self.begin(str(args[0].name)[:200])

    def _left(self, args: Any) -> None:
        if (start := self._open.pop(id(args[0]), None)) is not None:
            self.add("user", str(args[0].name)[:200], start, time.perf_counter_ns())


def _nothing(token: Any, args: Any, result: Any) -> None:
    pass


def before_each_forward(action: Callable[[], None]) -> Callable[[], None]:
    """Call `action` before every module's forward pass. Returns the function that undoes this."""

    def hook(module: Any, inputs: Any) -> None:
        action()

    handle = sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(hook)
    return handle.remove  # type: ignore[no-any-return]
