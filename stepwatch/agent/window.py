"""What is noted while one window is open."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable

from stepwatch.agent.handover import Nvtx
from stepwatch.agent.ranges import Ranges
from stepwatch.agent.stacks import StackSampler
from stepwatch.agent.wire import Message, Request


class Window:
    def __init__(
        self, request: Request, unit: str, head: Message, unit_ns: float, *, handed_over: bool
    ) -> None:
        self.request = request
        self.unit = unit
        self.head = head
        self.usual_unit_ns = unit_ns
        self.handed_over = handed_over
        self.thread = threading.get_ident()
        self.ranges = Ranges(Nvtx() if handed_over else None)
        self.marks: list[int] = []
        self.deadline = math.inf
        self.start_ns = 0
        self.resident_bytes = resident_bytes()
        self.unhook_forward: Callable[[], None] | None = None
        self._sampler = StackSampler(self.thread)
        self._to_unix = time.time_ns() - time.perf_counter_ns()

    def opened(self, began: int, now: int) -> None:
        self.marks.append(now)
        self.start_ns = now - began
        # Nsight Compute replays every kernel, so its steps take as long as they take.
        if self.handed_over:
            self._sampler.stop()
        else:
            self.deadline = now + self.request.seconds * 1e9
        self.ranges.begin(self._step_name())

    def mark(self, now: int) -> bool:
        """A unit has ended. True if the window is complete."""
        if self.handed_over:
            self.ranges.add("step", self._step_name(), self.marks[-1], now)
        next_end = now + (now - self.marks[-1])
        self.marks.append(now)
        # The other tool needs no warm-up unit.
        if len(self.marks) > self.request.units - self.handed_over or next_end > self.deadline:
            return True
        self.ranges.begin(self._step_name())
        return False

    def _step_name(self) -> str:
        return f"ProfilerStep#{self.head['first_step'] + len(self.marks) - 1}"

    def unhook(self) -> None:
        self._sampler.stop()
        self.ranges.unhook()
        if self.unhook_forward is not None:
            self.unhook_forward()

    def record(self) -> Message:
        shift = self._to_unix
        return {
            **self.head,
            **self._sampler.result(),
            "unit": self.unit,
            "marks_ns": [mark + shift for mark in self.marks],
            "ranges": [(kind, name, a + shift, b + shift) for kind, name, a, b in self.ranges.stamped],
        }


def resident_bytes() -> int:
    try:
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
