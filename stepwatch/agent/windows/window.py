"""One open window: what is noted during it, and the thread that ends it on time."""

import math
import threading
import time
from collections.abc import Callable, Iterable

from stepwatch.agent.frameworks import Framework
from stepwatch.agent.stacks import StackSampler
from stepwatch.agent.tracers import Tracer
from stepwatch.agent.windows.growth import Growth, resident_bytes
from stepwatch.protocol import Message, Request

WATCH_SECONDS = 0.01
# Measuring the heap locks it, so a heap that is slow to measure is measured less often.
WATCH_TO_MEASURE = 20
# A unit that takes this many times the usual is something else than the loop's steps.
UNUSUAL_UNIT = 1.5

now_ns = time.perf_counter_ns


class Window:
    def __init__(
        self, request: Request, unit: str, head: Message, unit_ns: float, tracer: Tracer, *, trusted: bool
    ) -> None:
        """With `trusted`, growth during a unit of the usual length is known to be the job's own."""
        self.request = request
        self.unit = unit
        self.head = head
        self.usual_unit_ns = unit_ns
        self.tracer = tracer
        self.handed_over = tracer.hands_over
        self.thread = threading.get_ident()
        self.ranges = tracer.ranges()
        self._undo_hooks: Callable[[], None] = lambda: None
        self.marks: list[int] = []
        self.start_ns = 0
        self.resident_bytes = resident_bytes()
        # Why it must close at once. A window that has not finished opening has a reason already.
        self.ending: str | None = "interrupted"
        self.closed = False
        self.paused_ns: int | None = None
        self.trusted = trusted
        self._deadline = math.inf
        self._growth: Growth | None = None
        self._bytes_at_mark = self._jobs_bytes = 0.0
        self._sampler = StackSampler(self.thread)
        self._to_unix = time.time_ns() - now_ns()

    def opened(self, began: int, framework: Framework) -> None:
        self._undo_hooks = framework.stamp_user_ranges(self.ranges)
        # Nsight Compute replays every kernel, so its steps take as long as they take.
        if not self.handed_over:
            self._sampler.start()
            self._growth = Growth()
        self.marks.append(now := now_ns())
        self.start_ns = now - began
        self._deadline = math.inf if self.handed_over else now + self.request.seconds * 1e9
        self.ranges.begin(self._step_name())
        self.ending = None

    def watch(self, ring: Callable[[], None]) -> None:
        """This runs on a thread of its own. `ring` asks the training thread to close the window."""
        interval = WATCH_SECONDS
        while not self.closed:
            time.sleep(interval)
            if self._growth is not None:
                began = time.thread_time()
                self._growth.measure()
                interval = max(WATCH_SECONDS, WATCH_TO_MEASURE * (time.thread_time() - began))
                grown, is_own = self._growth.bytes, self.ending is None and self._is_vouched()
                self._jobs_bytes = grown if is_own else min(self._jobs_bytes, grown)
            if self.ending is None and now_ns() > self._deadline:
                self.ending = "time"
            if self.ending is None and self._bytes > self.request.max_event_bytes:
                self.ending = "memory"
            if self.ending is not None and not self.closed:
                ring()
                if self._bytes > 2 * self.request.max_event_bytes:
                    self.paused_ns = self.paused_ns or now_ns()
                    self.tracer.pause()

    @property
    def _bytes(self) -> float:
        return self._growth.bytes - self._jobs_bytes if self._growth is not None else 0.0

    def _is_vouched(self) -> bool:
        return self.trusted and now_ns() - self.marks[-1] < UNUSUAL_UNIT * self.usual_unit_ns

    def mark(self, now: int) -> str | None:
        """A unit has ended. Gives the reason to close, if the window is complete or has no room for more."""
        if self.handed_over:
            self.ranges.add("step", self._step_name(), self.marks[-1])
        next_end, next_bytes = 2 * now - self.marks[-1], 2 * self._bytes - self._bytes_at_mark
        self._bytes_at_mark = self._bytes
        self.marks.append(now)
        # The other tool needs no warm-up unit.
        if len(self.marks) > self.request.units - self.handed_over or next_end > self._deadline:
            return "complete"
        if next_bytes > self.request.max_event_bytes and len(self.marks) > 2 and not self.trusted:
            return "no_room"
        self.ranges.begin(self._step_name())
        return None

    def _step_name(self) -> str:
        return f"ProfilerStep#{self.head['first_step'] + len(self.marks) - 1}"

    def unhook(self) -> None:
        self._sampler.stop()
        self._undo_hooks()
        self.ranges.end_all()

    def add_collections(self, collections: Iterable[tuple[int, int]]) -> None:
        self.ranges.stamped += [("gc", "gc", start, end) for start, end in collections if end > self.marks[0]]

    def record(self) -> Message:
        shift = self._to_unix
        return {
            **self.head,
            **self._sampler.result(),
            "unit": self.unit,
            "marks_ns": [mark + shift for mark in self.marks],
            "ranges": [(kind, name, a + shift, b + shift) for kind, name, a, b in self.ranges.stamped],
        }
