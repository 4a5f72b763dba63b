"""What the hooks call. This layer times waits and sections; its entry points never raise."""

from __future__ import annotations

import gc
import time
import weakref
from threading import get_ident
from typing import Any

from stepwatch.agent.errors import ask
from stepwatch.agent.gc_clock import gc_callback
from stepwatch.agent.job import batch_size_of, count_samples
from stepwatch.agent.private import sampler_of
from stepwatch.agent.routine import nothing
from stepwatch.agent.step_recorder import Began, StepRecorder
from stepwatch.agent.timers import BLAME_ABOVE_NS
from stepwatch.agent.wrapping import FAILED, guarded, guarded_in_routine

now_ns = time.perf_counter_ns


class Recorder(StepRecorder):
    def _reset(self) -> None:
        super()._reset()
        self._in_checkpoint = False
        self._gc_began = 0
        self._sections: dict[tuple[int, str], list[int]] = {}

    def _activate(self) -> None:
        if not self._registered:
            gc.callbacks.append(gc_callback(self.collections.append))
        super()._activate()

    @guarded_in_routine
    def enter_fetch(self, args: Any) -> Began | None:
        if get_ident() != self._thread and self._link is not None:
            return (0, 0)  # a prefetching thread: its samples count, its waits do not
        if self.routine.in_fetch:
            return None
        self.routine.on = False
        if self._probe.armed:
            self._catch_up()
        if self.windows.open is not None:
            self._begin("input")
        self.routine.in_fetch = True
        return now_ns(), self.timers.claimed_ns

    @guarded
    def leave_fetch(self, began: Began, args: Any, batch: Any) -> None:
        self._fetched(began, args[0], batch)

    @guarded
    def leave_iter(self, began: Began, args: Any, iterator: Any) -> None:
        """Starting a loader's workers is a wait for input too."""
        self._fetched(began, iterator, FAILED)

    def _fetched(self, began: Began, iterator: Any, batch: Any) -> None:
        now = now_ns()
        waited = 0
        if began[0]:
            self.routine.in_fetch = False
            waited = self._exclusive(began, now)
            if self.windows.open is not None:
                self._stamp("input", began[0], now)
        if (sampler := ask(sampler_of, iterator)) is None:
            return
        loader = self._last_loader = id(sampler)
        if batch is FAILED or not self.job.knows_loader(loader):
            self.job.note_loader(loader, iterator)
        batch_size = self.routine.batch_size = batch_size_of(iterator)
        self.routine.iterator = weakref.ref(iterator) if began[0] else nothing
        samples = 0 if batch is FAILED else count_samples(batch, batch_size, self.torch.Tensor)
        self.timers.fetched((loader, self.torch.is_grad_enabled()), waited, samples, now)
        self._progress += 1
        self._hook_ns += now_ns() - now

    @guarded_in_routine
    def blame_input(self, waited: int) -> None:
        now = now_ns()
        self.timers.blame["input"].charge(waited, now)
        self._hook_ns += now_ns() - now

    @guarded
    def evaluating(self, args: Any) -> None:
        if get_ident() == self._thread:
            self.timers.evaluating()

    @guarded
    def enter_checkpoint(self, args: Any) -> Began | None:
        if self._in_checkpoint or get_ident() != self._thread:
            return None
        self._in_checkpoint = True
        return now_ns(), self.timers.claimed_ns

    @guarded
    def leave_checkpoint(self, began: Began, args: Any, result: Any) -> None:
        self._in_checkpoint = False
        self._progress += 1
        self._stalled("checkpoint", began)

    @guarded
    def compile_started(self, _args: Any) -> None:
        self.windows.make_way("compile", wait=False)
        self.job.compiled = self._probe.armed = True
        self._probe.watch()
        self._compile_began = now_ns(), self.timers.claimed_ns

    @guarded
    def compile_ended(self, _args: Any) -> None:
        began, self._compile_began = self._compile_began, None
        if began is not None:
            self._progress += 1
            self._stalled("compile", began)

    def catch_up_on_builtins(self) -> None:
        super().catch_up_on_builtins()
        # A collection holds the GIL, so it stops the training thread wherever it runs.
        while self.collections and get_ident() == self._thread:
            self.routine.on = False
            phase, now = self.collections.popleft()
            if phase == "start":
                self._gc_began = now
            elif self._gc_began:
                self.timers.stalled("gc", now - self._gc_began, now, blame=False)
                if (window := self.windows.open) is not None:
                    window.ranges.add("gc", "gc", self._gc_began, now)

    @guarded
    def enter_collect(self, args: Any) -> int | None:
        return now_ns() if get_ident() == self._thread else None

    @guarded
    def leave_collect(self, began: int, args: Any, result: Any) -> None:
        """Only a call of `gc.collect` has a line to blame. Python's own collections come at any line."""
        if (now := now_ns()) - began > BLAME_ABOVE_NS:
            self.timers.blame["gc"].charge(now - began, now)

    def _stalled(self, kind: str, began: Began) -> None:
        now = now_ns()
        self.timers.stalled(kind, self._exclusive(began, now), now, blame=get_ident() == self._thread)
        if (window := self.windows.open) is not None:
            window.ranges.add(kind, kind, began[0], now)

    def _exclusive(self, began: Began, now: int) -> int:
        return max(0, now - began[0] - (self.timers.claimed_ns - began[1]))

    @guarded_in_routine
    def enter_section(self, name: object) -> None:
        key = get_ident(), (ask(str, name) or "?")[:100]
        self._begin(key[1])
        self._sections.setdefault(key, []).append(now_ns() - self.timers.paused_ns)

    @guarded_in_routine
    def leave_section(self, name: object) -> None:
        now = now_ns()
        key = get_ident(), (ask(str, name) or "?")[:100]
        if not (starts := self._sections.get(key)):
            return
        began = starts.pop() + self.timers.paused_ns
        if not starts:  # a section inside one of the same name counts once
            del self._sections[key]
            self.timers.section_ended(key[1], now - began)
        self._progress += 1
        if self.windows.open is not None:
            self._stamp("section", began, now, key[1])
        self._hook_ns += now_ns() - now
