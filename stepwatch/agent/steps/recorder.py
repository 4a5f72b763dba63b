"""What the job's own threads do in a hook: count the step, and leave an event for `Timers` to add up.

Between a framework's calls the processor's caches hold nothing of ours, so every line here costs a few tenths
of a microsecond. The same work costs a tenth of that in a batch, on the reporting thread.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from threading import get_ident
from typing import Any

from stepwatch.agent.process.weak import WeakMap
from stepwatch.agent.stacks import Site, calling_site
from stepwatch.agent.steps.counter import StepCounter
from stepwatch.agent.steps.timers import Event, Loader
from stepwatch.agent.windows.ranges import Ranges
from stepwatch.protocol import MAX_SECTIONS

# Walking the stack costs microseconds, so only long waits get a line, and a longer one first.
BLAME_ABOVE_NS = 500_000
BLAME_EVERY_NS = 1_000_000_000

now_ns = time.perf_counter_ns


class Recorder:
    def __init__(self, boundary: Callable[[str, Any, int], None]) -> None:
        """It calls `boundary(unit, optimizer, now)` from `next_boundary` on, and at watched micro-batches."""
        self.events: deque[Event] = deque(maxlen=1 << 18)
        self.step_ends: deque[int] = deque(maxlen=1 << 18)
        self._boundary = boundary
        self.reset()

    def reset(self) -> None:
        self.events.clear()
        self.step_ends.clear()
        self.latest_step = (0, 0, 0, 0, 0)  # its end, and then `micro_batches` and the three sums
        self.steps = self.micro_batches = self.calls = self.paused_ns = 0
        self.input_ns = self.fetches = self.samples = 0  # of quick fetches, which leave no event of their own
        self.hook_end_ns = 0  # what the last lines of a hook took, at the latest boundary
        self.next_boundary = 0  # any thread may set this to 0
        self.watches_micro_batches = False
        self.ranges: Ranges | None = None  # while a window is open
        self.thread = get_ident()  # the one that took the last step
        self.sections: dict[str, tuple[int, int]] = {}  # nanoseconds and calls
        self.counter = StepCounter(self._start_baseline)
        self.baseline = 0
        self.has_several_threads = False  # that each train with an optimiser of their own
        self.is_evaluating: Callable[[], bool] = bool
        self._counters: WeakMap[StepCounter] = WeakMap()  # by optimiser
        self._by_thread: dict[int, StepCounter] = {}
        self._explicit = False
        self._backward_ended_ns = 0
        self._open_sections: dict[tuple[int, str], list[int]] = {}
        self._blamed: dict[str, tuple[int, int]] = {}  # when a timer last got a line, and for what wait

    def note(self, *event: Any) -> None:
        """Leave an event, after the steps so far. The next step is then added up by itself."""
        self.events.extend((("steps", self.latest_step), event))
        self.counter.sole_leader = type(None)

    def begin(self, name: str) -> int:
        if name and self.ranges is not None:
            self.ranges.begin(name)
        return now_ns()

    def fetched(self, loader: Loader, with_gradients: bool, samples: int | None, began: int) -> None:
        """`samples` is None if no batch came."""
        ended = now_ns()
        if get_ident() != self.thread:  # a prefetching thread, whose samples count and whose waits do not
            began = ended
        site = self._site("input", began, ended) if ended - began > BLAME_ABOVE_NS else None
        self.note(
            "input",
            began,
            ended,
            loader.feeds[with_gradients],
            samples,
            site,
            self.input_ns,
            self.fetches,
            self.samples,
        )
        if self.ranges is not None:
            self.ranges.add("input", "input", began)

    def backward_ended(self, began: int, accumulated: bool) -> None:
        self._by_thread.get(get_ident(), self.counter).fresh_gradients = True
        self.micro_batches += accumulated
        if self.watches_micro_batches:
            self._backward_ended_ns = now_ns()
            if self.ranges is not None:
                self.ranges.add("backward", "backward", began)
            if accumulated:
                self._boundary("micro_batch", None, self._backward_ended_ns)

    def optimizer_ended(
        self, optimizer: Any, began: int, unseen_passes: Callable[[Any], int] | None = None
    ) -> None:
        if self.ranges is not None:
            # With a closure, the call also holds the forward and backward passes.
            self.ranges.add("optimizer", "optimizer", max(began, self._backward_ended_ns))
        if self._explicit:
            return
        counter = self.counter = self._counters.get(optimizer) or self._counter_for(optimizer)
        is_stale = counter.ever_backward and not counter.fresh_gradients
        passes = unseen_passes(optimizer) if is_stale and unseen_passes else 0
        counter.fresh_gradients |= bool(passes)
        if steps := counter.optimizer_called(optimizer, self.steps):
            self._step_ended(optimizer, max(steps, passes))

    def _counter_for(self, optimizer: Any) -> StepCounter:
        alive = {thread.ident for thread in threading.enumerate()}
        self._by_thread = {thread: each for thread, each in self._by_thread.items() if thread in alive}
        if (counter := self._by_thread.get(get_ident())) is None:
            counter = StepCounter(self._start_baseline) if self._by_thread else self.counter
            counter.fresh_gradients |= bool(self._by_thread and self.micro_batches)
            self._by_thread[get_ident()] = counter
        self._counters.put(optimizer, counter)
        self.has_several_threads = len(self._by_thread) > 1
        return counter

    def expect_steps_here(self) -> None:
        if not self.steps:
            self.thread = get_ident()

    def framework_steps(self, count: int) -> None:
        """They are spread evenly over their time."""
        if self._explicit:
            return
        if count > 1 and (began := self.latest_step[0]):
            self.step_ends.extend(began + (now_ns() - began) * done // count for done in range(1, count))
        else:
            self.step_ends.extend([now_ns()] * (count - 1))
        self.steps += count - 1
        self._step_ended(None, 1)

    def explicit_step(self) -> None:
        counted_already = not self._explicit and self.steps == 1
        self._explicit, self.counter.sole_leader = True, type(None)
        if not counted_already:
            self._step_ended(None, 1)

    def _step_ended(self, optimizer: Any, steps: int) -> None:
        self.steps += steps
        self.thread, self.is_evaluating = get_ident(), bool
        if self.ranges is not None:
            self.note("profiled")
        for _ in range(steps):
            if steps > 1:  # a step that was recognised only when the next had ended leaves both with no time
                self.note("interrupt")
            self.events.append(("steps", self.latest_step))
            self.step_ends.append(now := now_ns())
            self.latest_step = now, self.micro_batches, self.input_ns, self.fetches, self.samples
            self.events.append(("steps", self.latest_step))
        if self.steps >= self.next_boundary:
            self.hook_end_ns = now_ns() - now
            self._boundary("step", optimizer, now)

    def _start_baseline(self) -> None:
        self.baseline, self.next_boundary = self.baseline + 1, 0
        self.note("restart")

    def timer_ended(self, kind: str, began: int) -> None:
        own_thread = get_ident() == self.thread
        if own_thread or kind == "compile":  # the autograd engine compiles on threads of its own
            self.note("timer", kind, began, now_ns())
            self.blame(kind, began)
        if self.ranges is not None:
            self.ranges.add(kind, kind, began)

    def blame(self, kind: str, began: int) -> None:
        waited = now_ns() - began
        if (
            waited > BLAME_ABOVE_NS
            and get_ident() == self.thread
            and (site := self._site(kind, began, now_ns()))
        ):
            self.note("blame", kind, site, waited)

    def _site(self, kind: str, began: int, ended: int) -> Site | None:
        looked_at, waited = self._blamed.get(kind, (0, 0))
        if ended - looked_at < BLAME_EVERY_NS and ended - began < 2 * waited:
            return None
        self._blamed[kind] = ended, ended - began
        return calling_site()

    def evaluating(self, still: Callable[[], bool] = lambda: True) -> None:
        """It lasts until the next step, for as long as `still` says so. Any thread may call that."""
        if get_ident() == self.thread:
            self.is_evaluating = still
            self.note("evaluating")

    def paused(self, nanoseconds: int) -> None:
        """Leave the agent's own pause out of the step and of the sections."""
        self.paused_ns += nanoseconds
        self.note("paused", now_ns(), nanoseconds)

    def was_collecting_at(self, seconds: float) -> bool:
        """Whether one of the latest garbage collections ran at that time."""
        recent = [self.events[-back] for back in range(1, min(len(self.events), 8) + 1)]
        return any(
            event[0] == "start" and event[1] / 1e9 <= seconds < after[1] / 1e9
            for after, event in pairwise(recent)
            if after[0] == "stop"
        )

    def section_of(self, thread: int) -> str:
        """The innermost."""
        return next((name for ident, name in reversed(self._open_sections.copy()) if ident == thread), "")

    def enter_section(self, name: str) -> None:
        self._open_sections.setdefault((get_ident(), name), []).append(self.begin(name) - self.paused_ns)

    def pause_section(self, name: str) -> None:
        """A generator is suspended, which is no end of a call."""
        self.leave_section(name, calls_ended=0)

    def leave_section(self, name: str, calls_ended: int = 1) -> None:
        if not (starts := self._open_sections.get(key := (get_ident(), name))):
            return
        began = starts.pop() + self.paused_ns
        if not starts:  # a section inside one of the same name counts once
            del self._open_sections[key]
            if name in self.sections or len(self.sections) < MAX_SECTIONS:
                nanoseconds, calls = self.sections.get(name, (0, 0))
                self.sections[name] = nanoseconds + now_ns() - began, calls + calls_ended
        self.calls += 1
        if self.ranges is not None:
            self.ranges.add("section", name, began)
