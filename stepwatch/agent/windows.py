"""The life of a profiler window. It opens and closes on the training thread; others only leave requests."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from stepwatch.agent import handover
from stepwatch.agent.job import Job
from stepwatch.agent.profilers import Profiler, Trace, profiler_kind
from stepwatch.agent.ranges import before_each_forward
from stepwatch.agent.threads import HiddenThread
from stepwatch.agent.timers import Timers
from stepwatch.agent.window import Window, resident_bytes
from stepwatch.agent.wire import Message, Request
from stepwatch.agent.wrapping import raised_by_job

# CUPTI needs work of the job's own between a detach and the next start.
BOUNDARIES_BETWEEN_WINDOWS = 6
# The profiler's pools fill over the first windows. Growth after that, inside windows, is a leak.
WINDOWS_TO_FILL_POOLS = 20
MEMORY_GROWTH_LIMIT_BYTES = 1 << 30
YIELD_SECONDS = 30.0

now_ns = time.perf_counter_ns


class Result(NamedTuple):
    message: Message
    record: Callable[[], Message] | None = None  # slow, so it runs on the reporting thread
    trace: BinaryIO | None = None


class Windows:
    def __init__(
        self, timers: Timers, job: Job, wake: Callable[[], None], announce: Callable[[], None]
    ) -> None:
        self._request: Request | None = None
        self.open: Window | None = None
        self.results: deque[Result] = deque()
        self.cost_ns = 0
        self.record_ns = 0  # the reporting thread's own part of the cost
        # From before its profiler starts until it has stopped, an NPU reads as idle. The daemon must know.
        self.blinds_npu = False
        self._timers = timers
        self._job = job
        self._wake = wake
        self._announce = announce
        self._profiler: Profiler | None = None
        self._profiler_kind: object = None
        self._exporting = False
        self._own_request = handover.own_request()
        self._user_profiling = False
        # Held from before a window starts until it has stopped.
        self._profiler_lock = threading.Lock()
        self._thread_exit = threading.local()
        self._closed_ns = 0
        self._boundaries_to_rest = 0
        self._last_opening: tuple[int, int] | None = None
        self._pace_seconds = 0.0
        self._count = 0
        self._filled_bytes = self._growth_bytes = 0

    @property
    def request(self) -> Request | None:
        return self._request

    @request.setter
    def request(self, request: Request | None) -> None:
        self._request, self._timers.routine.on = request, False

    def needs_micro_batches(self) -> bool:
        """Whether `boundary` must hear of each, until a new request comes."""
        request = self._request
        wanted_now = request is not None and request.reason == "demand" and request.every == 1
        return self.open is not None or self._boundaries_to_rest > 0 or wanted_now

    def undisturbed_steps(self) -> int:
        """How many steps may end without a call of `boundary`, until a new request comes."""
        if (request := self._own_request or self._request) is None:
            return sys.maxsize
        following = self._timers.steps + 1
        earliest = max(following, request.not_before)
        return earliest + (request.offset - earliest) % request.every - following

    def obstacle(self) -> str | None:
        """Why windows cannot open at present, if they cannot."""
        if (kind := profiler_kind(self._job)) is not self._profiler_kind and self.open is None:
            self._profiler, self._profiler_kind = kind and kind(self._job), kind
        if self._profiler is None:
            return "no_torch"
        if self._user_profiling:
            return "user_profiler"
        if self._growth_bytes > MEMORY_GROWTH_LIMIT_BYTES:
            return "memory_growth"
        return self._profiler.obstacle()

    def boundary(self, unit: str, now: int) -> None:
        """A step or a micro-batch has ended."""
        if (window := self.open) is not None:
            if window.unit == unit and window.thread == threading.get_ident() and window.mark(now):
                self.close()
            self.close_if_overdue(now)
        elif self._boundaries_to_rest:
            self._boundaries_to_rest -= 1
        elif (request := self._own_request or self._request) is not None and self._is_due(request, unit, now):
            self.request = self._own_request = None
            self._note_pace(now)
            self._open(request)

    def close_if_overdue(self, now: int) -> None:
        if (window := self.open) is not None and (now > window.deadline or self._user_profiling):
            self.close()

    def hurry(self, close_if_overdue: Callable[[], None]) -> None:
        """From the reporting thread: a late window has met no hook, so close it at the next module."""
        window = self.open
        late = window is not None and now_ns() > window.deadline
        if window is not None and late and window.unhook_forward is None and self._may_hook_modules():
            window.unhook_forward = before_each_forward(close_if_overdue)
            if self.open is not window:
                window.unhook_forward()

    def _may_hook_modules(self) -> bool:
        # A global module hook would make compiled code compile again.
        return "torch" in sys.modules and not self._job.compiled

    def user_profiler_starting(self) -> None:
        """Overlapping profilers crash the process, and so does stopping one from another thread."""
        self._user_profiling = True
        self.close(keep=False, detail="user_profiler")
        if self._profiler_lock.acquire(timeout=YIELD_SECONDS):
            self._profiler_lock.release()

    def user_profiler_stopped(self) -> None:
        self._user_profiling = False
        self._rest()

    def _unit_for(self, request: Request) -> str:
        timers = self._timers
        steps_are_long = 3 * timers.usual_step_ns > request.seconds * 1e9
        split = steps_are_long and timers.usual_micro_batches > 1 and not handover.is_wanted()
        return "micro_batch" if split else "step"

    def _is_due(self, request: Request, unit: str, now: int) -> bool:
        if unit == "step":
            steps = self._timers.steps
            if (steps - request.offset) % request.every or steps < request.not_before:
                return False
        elif request.reason != "demand" or self._unit_for(request) != unit:
            return False
        rested = now - self._closed_ns >= request.gap_seconds * 1e9
        measured = self._timers.timed.steps > 0 or request.reason == "demand"
        delivered = not self.results and not self._exporting
        return rested and measured and delivered and not self._job.capturing_graph

    def _note_pace(self, now: int) -> None:
        """Wall time a step since the last window. Ranks in step all measure the same, and so plan alike."""
        timed = self._timers.timed
        steps, nanoseconds = timed.steps, timed.nanoseconds
        if self._last_opening is not None:
            steps, nanoseconds = self._timers.steps - self._last_opening[0], now - self._last_opening[1]
        self._pace_seconds = nanoseconds / 1e9 / steps if steps else 0.0
        self._last_opening = self._timers.steps, now

    def _open(self, request: Request) -> None:
        self._profiler_lock.acquire()
        try:
            self._job.look_at_gpu_room()
            obstacle = self.obstacle()
            if obstacle is None and self._profiler is not None and not self._profiler.in_use():
                self._start(self._profiler, request)
            else:
                self._finish(request, self._timers.steps, "skipped", obstacle or "user_profiler")
        except Exception as error:
            self._finish(request, self._timers.steps, "failed", repr(error))
            if raised_by_job(error):
                raise
        finally:
            if self.open is None:
                self._set_blinding(False)
                self._profiler_lock.release()

    def _set_blinding(self, on: bool) -> None:
        if self._job.npu_device is not None:
            self.blinds_npu = on
            self._wake()

    def _start(self, profiler: Profiler, request: Request) -> None:
        timers, unit = self._timers, self._unit_for(request)
        self._set_blinding(True)
        self._announce()
        # The queued work would have run anyway, so the wait is no cost of ours.
        draining = now_ns()
        profiler.synchronize()
        began = now_ns()
        baseline = timers.baseline(queued_ns=began - draining)
        on_cpu = self._job.cuda_device is None and self._job.npu_device is None
        operators = request.operators or request.shapes or request.memory or on_cpu
        head = {
            "first_step": timers.steps,
            "operators": operators,
            "thread_id": threading.get_native_id(),
            "pid": os.getpid(),
            "baseline": timers.describe(baseline),
            "facts": self._job.facts(),
        }
        units = baseline.steps if unit == "step" else baseline.micro_batches
        unit_ns = baseline.nanoseconds / units if units else float("inf")
        window = Window(request, unit, head, unit_ns, handed_over=isinstance(profiler, handover.Handover))
        try:
            profiler.start(operators=operators, shapes=request.shapes, memory=request.memory)
        finally:
            # A signal handler may raise just after the profiler has started.
            if profiler.in_use():
                window.opened(began, now_ns())
                self.open = window
                self._pause(window.start_ns)
                self._wake()
            else:
                window.unhook()
        if threading.current_thread() is not threading.main_thread():
            self._thread_exit.closer = _CallWhenDropped(lambda: self._close_if_current(window))

    def _close_if_current(self, window: Window) -> None:
        if self.open is window:
            self.close()

    def close(self, *, keep: bool = True, detail: str = "") -> None:
        """Close the window, if this thread has one open."""
        window, profiler = self.open, self._profiler
        if window is None or profiler is None or window.thread != threading.get_ident():
            return
        self.open = None
        request, first_step = window.request, window.head["first_step"]
        try:
            trace, cost = self._stop(profiler, window, keep and not self._user_profiling)
        except Exception as error:
            self._finish(request, first_step, "failed", repr(error))
            if raised_by_job(error):
                raise
        else:
            if window.handed_over:
                self._finish(request, first_step, "handed_over", "", cost)
            elif trace is None:
                self._finish(request, first_step, "aborted", detail or "interrupted", cost)
            elif callable(trace):
                self._exporting = True
                HiddenThread(functools.partial(self._export, window, trace, cost))
            else:
                self._deliver(window, trace, cost)
        finally:
            self._set_blinding(False)
            self._profiler_lock.release()

    def _export(self, window: Window, make_trace: Callable[[], BinaryIO], cost: Message) -> None:
        try:
            self._deliver(window, make_trace(), cost)
        except Exception as error:
            self._finish(window.request, window.head["first_step"], "failed", str(error), cost)
        finally:
            self._exporting = False

    def _deliver(self, window: Window, trace: BinaryIO, cost: Message) -> None:
        request, first_step = window.request, window.head["first_step"]
        if (size := os.fstat(trace.fileno()).st_size) > request.max_trace_bytes:
            trace.close()
            self._finish(request, first_step, "too_large", f"{size} bytes", cost)
        else:
            self._finish(request, first_step, "ok", "", cost, window.record, trace)

    def _stop(self, profiler: Profiler, window: Window, keep: bool) -> tuple[Trace | None, Message]:
        ended = now_ns()
        units = len(window.marks) - 1
        if not units:
            keep = keep and ended > window.deadline
            window.unit = "fragment"
            window.marks.append(ended)
        window.unhook()
        try:
            profiler.synchronize()
        finally:
            drained = now_ns()
            trace = profiler.stop(export=keep)
        stop_ns = now_ns() - drained
        in_units_ns = drained - window.marks[0] - (ended - window.marks[-1])
        slowdown_ns = int(max(0, in_units_ns - units * window.usual_unit_ns)) if units else 0
        self._pause(stop_ns)
        self.cost_ns += slowdown_ns
        self._timers.restart_baseline()
        self._count += 1
        self._note_growth(window)
        return trace, {
            "units": units,
            "pace_seconds": self._pace_seconds,
            "operators": window.head["operators"],
            "start_seconds": window.start_ns / 1e9,
            "stop_seconds": stop_ns / 1e9,
            "slowdown_seconds": slowdown_ns / 1e9,
            "room_used_ratio": self._job.gpu_room.used_ratio,
        }

    def _note_growth(self, window: Window) -> None:
        resident = resident_bytes()
        if self._count <= WINDOWS_TO_FILL_POOLS:
            self._filled_bytes = resident
        else:
            # What the allocator gives back between windows was no leak.
            inside_windows = self._growth_bytes + resident - window.resident_bytes
            self._growth_bytes = max(0, min(inside_windows, resident - self._filled_bytes))

    def _pause(self, nanoseconds: int) -> None:
        self.cost_ns += nanoseconds
        self._timers.paused(nanoseconds)

    def _rest(self) -> None:
        self._closed_ns = now_ns()
        self._boundaries_to_rest = BOUNDARIES_BETWEEN_WINDOWS

    def _finish(
        self,
        request: Request,
        first_step: int,
        outcome: str,
        detail: str,
        cost: Message | None = None,
        record: Callable[[], Message] | None = None,
        trace: BinaryIO | None = None,
    ) -> None:
        message = {"reason": request.reason, "first_step": first_step, "outcome": outcome, **(cost or {})}
        self.results.append(Result({**message, "detail": detail[:200]}, record, trace))
        self._rest()
        self._wake()


class _CallWhenDropped:
    """In thread-local storage, this acts on its thread just before that thread ends."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()
