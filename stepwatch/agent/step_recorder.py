"""Turns backward passes, optimiser calls and graph replays into steps."""

from __future__ import annotations

import time
import weakref
from threading import get_ident
from typing import Any

from stepwatch.agent.alarm import on_main_thread
from stepwatch.agent.counting import HiddenStepProbe, StepCounter
from stepwatch.agent.errors import ask
from stepwatch.agent.presence import Presence
from stepwatch.agent.routine import Done, nothing
from stepwatch.agent.weak import WeakMap
from stepwatch.agent.wrapping import FAILED, guarded, guarded_in_routine

# After a routine that lasted no step, as in a loop with two loaders.
STEPS_BETWEEN_TRIES = 16

now_ns = time.perf_counter_ns

# When a timed call began, and how much time all timers had claimed by then.
Began = tuple[int, int]


class StepRecorder(Presence):
    def __init__(self) -> None:
        self._probe = HiddenStepProbe()
        super().__init__()

    def _reset(self) -> None:
        super()._reset()
        self._counter = StepCounter()
        self._explicit = False
        self._called_in_backward: Any = None
        self._backward_ended_ns = 0
        self._compile_began: Began | None = None
        self._captured: list[Any] = []
        self._graphs: WeakMap[list[Any]] = WeakMap()
        self._last_loader = 0
        self._routine_began: Done | None = None
        self._steps_to_routine = 0

    @guarded
    def optimizer_created(self, args: Any) -> None:
        self._probe.add(args[0])
        if self._link is None:
            self._activate()

    @guarded
    def enter_backward(self, args: Any) -> int | None:
        if self.routine.in_backward or self._compile_began is not None:
            return None
        if self._probe.armed:
            self._catch_up()
        self.timers.backward_began()
        if self.windows.open is not None:
            self._begin("backward")
        self.routine.in_backward = True
        return now_ns()

    @guarded
    def leave_backward(self, began: int, args: Any, result: Any) -> None:
        now = self._backward_ended_ns = now_ns()
        self.routine.in_backward = False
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
        if self.job.graphs.capturing:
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
            if self.timers.accumulates_plainly and not self._probe.armed:
                self._begin_routine(None)

    @guarded
    def enter_optimizer(self, args: Any) -> int | None:
        if self.routine.in_optimizer or not args:
            return None
        if self.routine.in_backward:
            self._called_in_backward = self._called_in_backward or _optimizer_in(args)
            return None
        if self.windows.open is not None:
            self._begin("optimizer")
        self.routine.in_optimizer = True
        return now_ns()

    @guarded
    def leave_optimizer(self, began: int, args: Any, result: Any) -> None:
        now = now_ns()
        self.routine.in_optimizer = False
        if result is FAILED:
            return
        if self._probe.armed:
            self._probe.disarm()
        if self.windows.open is not None:
            # With a closure, the call also holds the forward and backward passes.
            self._stamp("optimizer", max(began, self._backward_ended_ns), now)
        self._after_optimizer(_optimizer_in(args), now)

    def _after_optimizer(self, optimizer: Any, now: int) -> None:
        if self.job.graphs.capturing:
            self._captured.append(weakref.ref(optimizer))
            return
        self._end_routine()
        if self._explicit or not (steps := self._counter.optimizer_called(optimizer)):
            return
        if self._counter.baseline != self._baseline:
            self._baseline = self._counter.baseline
            self.windows.close("new_optimizer")
            self.timers.restart()
            self._wants_readings = True
        if steps > 1:
            self.timers.step_missed()
        self._end_step(optimizer, now)
        if self._steps_to_routine:
            self._steps_to_routine -= 1
        elif self._counter.leads(optimizer) and not self._probe.armed and self.timers.is_plain:
            self._begin_routine(optimizer)

    def _begin_routine(self, optimizer: Any) -> None:
        """With no optimiser it counts only the remaining micro-batches of this step."""
        routine = self.routine
        self._routine_began = self._routine_began or routine.done
        routine.optimizer = nothing if optimizer is None else weakref.ref(optimizer)
        routine.claimed_ns = self.timers.claimed_ns
        if not self.timers.was_fed:
            routine.iterator = nothing
        # On before the checks, since another thread may change their answers and turn it off.
        routine.on = True
        if self.inert or self.windows.needs_micro_batches():
            routine.on = False
        elif optimizer is None or self._wants_readings or not (steps := self.windows.undisturbed_steps()):
            routine.optimizer = nothing
        else:
            routine.begin(self.timers.started_ns, steps)

    def _end_routine(self) -> None:
        began, self._routine_began, self.routine.on = self._routine_began, None, False
        if began is None:
            return
        if began is self.routine.done:
            self._steps_to_routine = STEPS_BETWEEN_TRIES
        if self.timers.take_over(began):
            self._counter.backward()

    def _catch_up(self) -> None:
        if (optimizer := self._probe.stepped_optimizer()) is not None:
            self._after_optimizer(optimizer, now_ns())

    @guarded
    def explicit_step(self) -> None:
        self._end_routine()
        counted_already = not self._explicit and self.timers.steps == 1
        self._explicit = True
        if not counted_already and not self.job.graphs.capturing:
            self._end_step(None, now_ns())

    def _end_step(self, optimizer: Any, now: int) -> None:
        if self._link is None:
            self._activate()
        self._thread = get_ident()
        self._idle = False
        self.job.on_main_thread = self.torch_on_main_thread and on_main_thread()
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
        if self.job.gpu_room.is_full:  # so the daemon asks for no window, and nothing else would look
            self.job.look_at_gpu_room()

    # CUDA graphs: a replay repeats the backward passes and optimiser calls that were captured.

    @guarded
    def capture_beginning(self, args: Any) -> None:
        self.job.cuda_graphs = True
        self.windows.make_way("capture")
        self.job.graphs.capture_began()
        self._captured = []

    @guarded
    def capture_begun(self, args: Any, succeeded: bool) -> None:
        if not succeeded:
            self.job.graphs.capture_ended()

    @guarded
    def capture_ended(self, args: Any, succeeded: bool) -> None:
        self.job.graphs.capture_ended()
        self._graphs.put(args[0], self._captured)

    @guarded_in_routine
    def graph_replayed(self, graph: Any) -> None:
        for reference in () if self.routine.in_backward else self._graphs.get(graph) or ():
            self.routine.on = False
            if reference is None:
                self._after_backward(now_ns(), accumulated=True)
            elif (optimizer := reference()) is not None:
                self._after_optimizer(optimizer, now_ns())


def _optimizer_in(args: Any) -> Any:
    """Of `Optimizer.step(self)` or `GradScaler.step(self, optimizer)`."""
    return args[1] if len(args) > 1 and ask(hasattr, args[1], "param_groups") else args[0]
