"""Temporary hooks into torch that exist only while a window is open."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

from stepwatch.agent.errors import ask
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
        self._originals: tuple[Any, Any] | None = None

    def hook(self) -> None:
        if self._class is not None:
            self._originals = enter, leave = self._class.__enter__, self._class.__exit__
            hide_from_compiler(Ranges._entered, Ranges._left, callees=True)
            self._class.__enter__ = around(enter, self._entered)
            self._class.__exit__ = around(leave, self._left)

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
        if self._originals is not None:
            self._class.__enter__, self._class.__exit__ = self._originals

    def _entered(self, args: Any) -> None:
        if threading.get_ident() == self._thread and (name := _name_of(args[0])) is not None:
            self._open[id(args[0])] = time.perf_counter_ns()
            self.begin(name)

    def _left(self, args: Any) -> None:
        if (start := self._open.pop(id(args[0]), None)) is not None and (name := _name_of(args[0])):
            self.add("user", name, start, time.perf_counter_ns())


def _name_of(user_range: Any) -> str | None:
    name = ask(lambda: str(user_range.name)[:200])
    return None if name is None or name.startswith(_ALREADY_STAMPED) else name
