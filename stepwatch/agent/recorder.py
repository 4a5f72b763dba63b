"""Turns what the hooks see into steps, timers and window boundaries. Its entry points never raise."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import time
import weakref
from threading import get_ident
from typing import Any

from stepwatch.agent import handover
from stepwatch.agent.counting import HiddenStepProbe, StepCounter
from stepwatch.agent.job import Job, count_samples
from stepwatch.agent.link import Link
from stepwatch.agent.stacks import Motion, standing_of
from stepwatch.agent.timers import Timers
from stepwatch.agent.windows import Windows
from stepwatch.agent.wire import Message
from stepwatch.agent.wrapping import FAILED, guarded

now_ns = time.perf_counter_ns

# When a timed call began, and how much time all timers had claimed by then.
Began = tuple[int, int]


class Recorder:
    def __init__(self) -> None:
        self.inert = False
        self.torch: Any = None
        self._probe = HiddenStepProbe()
        self._reset()
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)

    def _reset(self) -> None:
        self.timers = Timers()
        self.job = Job()
        self.windows = Windows(self.timers, self.job, self._wake)
        self._counter = StepCounter()
        self._baseline = 0
        self._link: Link | None = None
        self._thread = get_ident()
        self._explicit = False
        self._idle = False
        self._in_backward = False
        self._in_optimizer = False
        self._in_fetch = False
        self._in_checkpoint = False
        self._called_in_backward: Any = None
        self._backward_ended_ns = 0
        self._last_loader = 0
        self._gc_began: Began | None = None
        self._compile_began: Began | None = None
        self._sections: dict[tuple[int, str], list[int]] = {}
        self._captured: list[Any] = []
        self._graphs: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()

        self._progress = 0
        self._reported = (0, 0)
        self._motion = Motion()
        self._leaving = False
        self._hook_ns = 0
        self._wants_readings = True
        self._allocator: Message | None = None

    # The process

    def _activate(self) -> None:
        """The process has shown that it trains."""
        self._link = Link(self.windows, self._report, self._tick)
        self._thread = get_ident()
        if self._collecting not in gc.callbacks:
            gc.callbacks.append(self._collecting)
            atexit.register(self._exiting)
            shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
            if shell is not None:
                shell.events.register("post_run_cell", self._cell_ended)

    def _wake(self) -> None:
        if self._link is not None:
            self._link.wake()

    def give_up(self, error: Exception) -> None:
        self.inert = True
        with contextlib.suppress(Exception):
            self.windows.close(keep=False)
            print(f"stepwatch: the agent has turned itself off after {error!r}", file=sys.stderr)
            if self._link is not None:
                self._link.leave()

    @guarded
    def _exiting(self) -> None:
        self._leaving = True
        self._count_hidden_step()
        self.windows.request = None
        self.windows.close(keep=False, detail="exit")
        if self._link is not None:
            self._link.leave()

    @guarded
    def _cell_ended(self, _result: object = None) -> None:
        if get_ident() == self._thread:
            self.windows.close()
            self.timers.interrupt()
            self._idle = True

    @guarded
    def _before_fork(self) -> None:
        # A child would inherit the profiler, and record into it for the rest of its life.
        if not self._in_backward:
            self.windows.close()

    def _in_child(self) -> None:
        if self._link is not None:
            self._link.drop_in_child()
        # A trainer's children are its helpers. A launcher's may be the trainers.
        if self.timers.steps:
            self.inert = True
        else:
            self._reset()

    # Steps

    @guarded
    def optimizer_created(self, args: Any) -> None:
        self._probe.add(args[0])
        if self._link is None:
            self._activate()

    @guarded
    def enter_backward(self, args: Any) -> int | None:
        if self._in_backward or self._compile_began is not None:
            return None
        if self._probe.armed:
            self._count_hidden_step()
        self.timers.backward_began()
        if self.windows.open is not None:
            self.windows.close_if_overdue(now_ns())
            self._begin("backward")
        self._in_backward = True
        return now_ns()

    @guarded
    def leave_backward(self, began: int, args: Any, result: Any) -> None:
        now = self._backward_ended_ns = now_ns()
        self._in_backward = False
        optimizer, self._called_in_backward = self._called_in_backward, None
        if result is FAILED:
            return
        if self.windows.open is not None:
            self._stamp("backward", began, now)
        # torch.autograd.grad returns gradients; only backward() accumulates them.
        self._after_backward(now, accumulated=not result)
        if optimizer is not None:
            self._after_optimizer(optimizer, now)

    def _after_backward(self, now: int, *, accumulated: bool) -> None:
        if self.job.capturing_graph:
            self._captured.append(None)
            return
        self._counter.backward()
        self._progress += 1
        if accumulated:
            self.timers.micro_batch_ended()
            if self._probe.armed:
                self._probe.watch()
        self._hook_ns += now_ns() - now
        if accumulated:
            self.windows.boundary("micro_batch", now)

    @guarded
    def enter_optimizer(self, args: Any) -> int | None:
        if self._in_optimizer or not args:
            return None
        if self._in_backward:
            self._called_in_backward = self._called_in_backward or _optimizer_in(args)
            return None
        if self.windows.open is not None:
            self._begin("optimizer")
        self._in_optimizer = True
        return now_ns()

    @guarded
    def leave_optimizer(self, began: int, args: Any, result: Any) -> None:
        now = now_ns()
        self._in_optimizer = False
        if result is FAILED:
            return
        if self._probe.armed:
            self._probe.disarm()
        if self.windows.open is not None:
            # With a closure, the call also holds the forward and backward passes.
            self._stamp("optimizer", max(began, self._backward_ended_ns), now)
        self._after_optimizer(_optimizer_in(args), now)

    def _after_optimizer(self, optimizer: Any, now: int) -> None:
        if self.job.capturing_graph:
            self._captured.append(weakref.ref(optimizer))
            return
        if self._explicit or not (steps := self._counter.optimizer_called(optimizer)):
            return
        if self._counter.baseline != self._baseline:
            self._baseline = self._counter.baseline
            self.windows.close()
            self.timers.restart()
            self._wants_readings = True
        if steps > 1:
            self.timers.step_missed()
        self._end_step(optimizer, now)

    def _count_hidden_step(self) -> None:
        if (optimizer := self._probe.stepped_optimizer()) is not None:
            self._after_optimizer(optimizer, now_ns())

    @guarded
    def explicit_step(self) -> None:
        counted_already = not self._explicit and self.timers.steps == 1
        self._explicit = True
        if not counted_already and not self.job.capturing_graph:
            self._end_step(None, now_ns())

    def _end_step(self, optimizer: Any, now: int) -> None:
        if self._link is None:
            self._activate()
        self._thread = get_ident()
        self._idle = False
        self._progress += 1
        self.timers.step_ended(now)
        if self._wants_readings:
            self._take_readings(optimizer)
        self._hook_ns += now_ns() - now
        self.windows.boundary("step", now)

    def _take_readings(self, optimizer: Any) -> None:
        """Once for each report, and at the same point of the step, so that readings compare."""
        self._wants_readings = False
        if self.job.cuda_device is None and self.windows.open is None:
            self.job.find_device(optimizer)
        self.job.note_optimizer(optimizer)
        self.job.trains_from(self._last_loader)
        self.timers.advance_baseline()
        self._allocator = self.job.allocator()

    # CUDA graphs: a replay repeats the backward passes and optimiser calls that were captured.

    @guarded
    def enter_capture(self, args: Any) -> None:
        self.windows.close()
        self.job.cuda_graphs = self.job.capturing_graph = True
        self._captured = []

    @guarded
    def leave_capture(self, args: Any) -> None:
        self.job.capturing_graph = False
        self._graphs[args[0]] = self._captured

    @guarded
    def enter_replay(self, args: Any) -> list[Any] | None:
        return None if self._in_backward else self._graphs.get(args[0]) or None

    @guarded
    def leave_replay(self, captured: list[Any], args: Any, result: Any) -> None:
        for reference in captured if result is not FAILED else ():
            if reference is None:
                self._after_backward(now_ns(), accumulated=True)
            elif (optimizer := reference()) is not None:
                self._after_optimizer(optimizer, now_ns())

    # Timers

    @guarded
    def enter_fetch(self, args: Any) -> Began | None:
        if get_ident() != self._thread and self._link is not None:
            return (0, 0)  # a prefetching thread: its samples count, its waits do not
        if self._in_fetch:
            return None
        if self._probe.armed:
            self._count_hidden_step()
        if self.windows.open is not None:
            self.windows.close_if_overdue(now_ns())
            self._begin("input")
        self._in_fetch = True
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
            self._in_fetch = False
            waited = self._exclusive(began, now)
            if self.windows.open is not None:
                self._stamp("input", began[0], now)
        if (sampler := getattr(iterator, "_index_sampler", None)) is None:
            return
        loader = self._last_loader = id(sampler)
        if batch is FAILED or not self.job.knows_loader(loader):
            self.job.note_loader(loader, iterator)
        samples = 0 if batch is FAILED else count_samples(batch, iterator, self.torch.Tensor)
        self.timers.fetched((loader, self.torch.is_grad_enabled()), waited, samples, now)
        self._progress += 1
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
    def compile_started(self) -> None:
        self.job.compiled = self._probe.armed = True
        self._probe.watch()
        self._compile_began = now_ns(), self.timers.claimed_ns

    @guarded
    def compile_ended(self) -> None:
        began, self._compile_began = self._compile_began, None
        if began is not None:
            self._progress += 1
            self._stalled("compile", began)

    @guarded
    def _collecting(self, phase: str, _info: object) -> None:
        # A collection holds the GIL, so it stops the training thread wherever it runs.
        if phase == "start":
            self._gc_began = now_ns(), self.timers.claimed_ns
        elif self._gc_began is not None:
            self._stalled("gc", self._gc_began)

    def _stalled(self, kind: str, began: Began) -> None:
        now = now_ns()
        self.timers.stalled(kind, self._exclusive(began, now), now, blame=get_ident() == self._thread)
        if (window := self.windows.open) is not None:
            window.ranges.add(kind, kind, began[0], now)

    def _exclusive(self, began: Began, now: int) -> int:
        return max(0, now - began[0] - (self.timers.claimed_ns - began[1]))

    def _begin(self, name: str) -> None:
        if (window := self.windows.open) is not None:
            window.ranges.begin(name)

    def _stamp(self, kind: str, began: int, now: int, name: str | None = None) -> None:
        if (window := self.windows.open) is not None and window.thread == get_ident():
            window.ranges.add(kind, name or kind, began, now)

    @guarded
    def enter_section(self, name: object) -> None:
        key = get_ident(), str(name)[:100]
        self._begin(key[1])
        self._sections.setdefault(key, []).append(now_ns() - self.timers.paused_ns)

    @guarded
    def leave_section(self, name: object) -> None:
        now = now_ns()
        key = get_ident(), str(name)[:100]
        if not (starts := self._sections.get(key)):
            return
        began = starts.pop() + self.timers.paused_ns
        if not starts:  # a section inside one of the same name counts once
            del self._sections[key]
            self.timers.section_ended(key[1], now - began)
        self._progress += 1
        self._stamp("section", began, now, key[1])
        self._close_if_overdue()

    @guarded
    def _close_if_overdue(self) -> None:
        if not self._in_backward:
            self.windows.close_if_overdue(now_ns())

    # The job's own profiler

    @guarded
    def user_profiler_starting(self) -> None:
        self.windows.user_profiler_starting()

    @guarded
    def user_profiler_stopped(self) -> None:
        self.windows.user_profiler_stopped()

    # On the reporting thread

    def _tick(self) -> None:
        self.windows.hurry(self._close_if_overdue)

    def _report(self) -> Message:
        steps, progress = self._reported
        self._reported = self.timers.steps, self._progress
        moving, stack = progress != self._progress, []
        if steps == self.timers.steps:
            self._allocator = self.job.allocator()
        if not moving:
            moving, stack = self._motion.moved(self._thread), standing_of(self._thread)
        self._wants_readings = True
        return {
            "type": "report",
            **self.timers.report(),
            **self.job.report(),
            "baseline": self._baseline,
            "allocator": self._allocator,
            "idle": self._idle,
            "moving": moving,
            "stack": stack,
            "leaving": self._leaving,
            "obstacle": self.windows.obstacle(),
            "handover": handover.is_wanted(),
            "window_open": self.windows.open is not None or self.windows.blinds_npu,
            "always_on_seconds": self._hook_ns / 1e9 + time.thread_time(),
            "window_seconds": self.windows.cost_ns / 1e9,
        }


def _optimizer_in(args: Any) -> Any:
    """Of `Optimizer.step(self)` or `GradScaler.step(self, optimizer)`."""
    return args[1] if len(args) > 1 and hasattr(args[1], "param_groups") else args[0]
