"""The life of a profiler window. It opens and closes on the main thread; others only leave requests.

The job's signal handlers can raise at any line here. A window therefore counts as open from before its
profiler starts until it has stopped, and its own thread rings the alarm until a `close` has run to the end.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from stepwatch.agent import handover, private, stacks
from stepwatch.agent.alarm import Alarm, on_main_thread
from stepwatch.agent.errors import describe, from_signal_handler, is_device_error
from stepwatch.agent.graphs import Busy
from stepwatch.agent.growth import resident_bytes
from stepwatch.agent.job import Job
from stepwatch.agent.native_stack import inside_torch
from stepwatch.agent.profilers import Profiler, Trace, profiler_kind
from stepwatch.agent.threads import HiddenThread
from stepwatch.agent.timers import Timers
from stepwatch.agent.window import Window
from stepwatch.agent.wire import Message, Request

# CUPTI needs work of the job's own between a detach and the next start.
BOUNDARIES_BETWEEN_WINDOWS = 6
# The profiler's pools fill over the first windows. Growth after that, inside windows, is a leak.
WINDOWS_TO_FILL_POOLS = 20
MEMORY_GROWTH_LIMIT_BYTES = 1 << 30
YIELD_SECONDS = 10.0

now_ns = time.perf_counter_ns


class Result(NamedTuple):
    message: Message
    record: Callable[[], Message] | None = None  # slow, so it runs on the reporting thread
    trace: BinaryIO | None = None


class Windows:
    def __init__(
        self,
        timers: Timers,
        job: Job,
        alarm: Alarm,
        wake: Callable[[], None],
        announce: Callable[[], None],
    ) -> None:
        self._request: Request | None = None
        self.open: Window | None = None
        self.results: deque[Result] = deque()
        self.cost_ns = 0
        self.record_ns = 0  # the reporting thread's own part of the cost
        self.risk: str | None = None  # why only windows on demand open
        self.device_failed = False
        self._timers = timers
        self._job = job
        self._alarm = alarm
        self._wake = wake
        self._announce = announce
        self._profiler: Profiler | None = None
        self._profiler_kind: object = None
        self._exporting = self._working = self._superseded = False
        self._own_request = handover.own_request()
        self._user_profiling = False
        self._job_grows: bool | None = None  # whether its own memory has been taken for a window's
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

    @property
    def blinds_npu(self) -> bool:
        """An NPU reads as idle while a window is open, so the daemon must hear of that at once."""
        return self.open is not None and self._job.npu_device is not None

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
        if obstacle := self._profiler.obstacle():
            return obstacle
        if self._job.missing_hooks:
            return "torch_unsupported"
        if isinstance(self._profiler, handover.Handover):
            return None  # the other tool's capture has no deadline
        return self._alarm.obstacle() or (None if self._job.on_main_thread else "side_thread")

    def boundary(self, unit: str, now: int) -> None:
        """A step or a micro-batch has ended."""
        if (window := self.open) is not None:
            if window.thread == threading.get_ident() and window.unit == unit and window.marks:
                window.ending = window.ending or ("complete" if window.mark(now) else None)
            if window.ending:
                self.close()
        elif self._boundaries_to_rest:
            self._boundaries_to_rest -= 1
        elif (request := self._own_request or self._request) is not None and self._is_due(request, unit, now):
            self.request = self._own_request = None
            self._note_pace(now)
            self._open(request)

    def make_way(self, why: str, *, wait: bool = True) -> None:
        """On any thread: the job is about to do something that an open window could harm."""
        if (window := self.open) is None:
            return
        window.ending = window.ending or why
        if window.thread == threading.get_ident():
            self.close()
        elif wait and not _runs_backward():  # the main thread would be waiting for this one
            deadline = time.monotonic() + YIELD_SECONDS
            while self.open is window and time.monotonic() < deadline:
                time.sleep(0.002)

    def user_profiler_starting(self) -> None:
        """Overlapping profilers crash the process, and so does stopping one from another thread."""
        self._user_profiling = True
        if not self._superseded:
            self.make_way("user_profiler")
        if self.open is not None and self._profiler is not None:
            self._superseded = True
            self._profiler.supersede()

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
        # An operator that spans two windows corrupts the heap, so none opens inside one.
        return rested and measured and delivered and not (self._job.graphs.capturing or stacks.in_operator())

    def _note_pace(self, now: int) -> None:
        """Wall time a step since the last window. Ranks in step all measure the same, and so plan alike."""
        timed = self._timers.timed
        steps, nanoseconds = timed.steps, timed.nanoseconds
        if self._last_opening is not None:
            steps, nanoseconds = self._timers.steps - self._last_opening[0], now - self._last_opening[1]
        self._pace_seconds = nanoseconds / 1e9 / steps if steps else 0.0
        self._last_opening = self._timers.steps, now

    def _open(self, request: Request) -> None:
        try:
            self._working = True
            self._job.graphs.while_shut(functools.partial(self._start_unless_hindered, request))
        except Busy:
            self.request = request
        except Exception as error:
            if self.open is None:
                self._finish(request, self._timers.steps, "failed", describe(error))
            elif not from_signal_handler(error):
                self._close(self.open, failure=repr(error))
            if from_signal_handler(error):
                raise
        finally:
            self._working = False

    def _start_unless_hindered(self, request: Request) -> None:
        self._job.on_main_thread = self._job.on_main_thread and on_main_thread()
        self._job.look_at_gpu_room()
        obstacle, profiler = self.obstacle(), self._profiler
        if profiler is not None and obstacle is None:
            self.risk = profiler.risk()
            obstacle = "user_profiler" if profiler.in_use() else None
        if profiler is not None and obstacle is None and (self.risk is None or request.reason == "demand"):
            self._start(profiler, request)
        else:
            self._finish(request, self._timers.steps, "skipped", obstacle or self.risk or "")

    def _start(self, profiler: Profiler, request: Request) -> None:
        timers, unit = self._timers, self._unit_for(request)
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
        handed_over = isinstance(profiler, handover.Handover)
        window = Window(request, unit, head, unit_ns, handed_over=handed_over, trusted=bool(self._job_grows))
        self.open, self._superseded = window, False
        self._wake()
        if not handed_over:
            self._alarm.arm()
            window.watch(self._alarm.ring, profiler.pause)
        # A profiler on another thread sets its flag and then looks for a window, so one sees the other.
        if self._user_profiling:
            window.ending = "user_profiler"
            return
        self._job.record_in_children(False)
        profiler.start(operators=operators, shapes=request.shapes, memory=request.memory)
        window.opened(began)
        self._pause(window.start_ns)

    def close(self, why: str = "") -> None:
        """Close the window, if this thread has one open and can. If not, the alarm tries again."""
        window = self.open
        if window is None or window.thread != threading.get_ident() or self._working:
            return
        window.ending = window.ending or why or "interrupted"
        if self._superseded and self._user_profiling:
            # A stop would end the job's profile too, so ours only ceases to record until then.
            (private.RECORD_OPERATORS.find() or bool)(False)
        elif not inside_torch():  # torch would go on to use the profiler's state after it was freed
            try:
                self._working = True
                self._close(window)
            finally:
                self._working = False

    def _close(self, window: Window, failure: str = "") -> None:
        assert self._profiler is not None
        trace, cost = None, None
        try:
            trace, cost = self._job.graphs.while_shut(functools.partial(self._stop, self._profiler, window))
        except Busy:
            return
        except Exception as error:
            if from_signal_handler(error):
                raise
            failure, self.device_failed = failure or repr(error), is_device_error(error)
        if self._superseded:
            (private.RECORD_OPERATORS.find() or bool)(True)
        self._job.record_in_children(True)
        self._alarm.disarm()
        request, first_step = window.request, window.head["first_step"]
        self.open, window.closed = None, True
        if failure:
            self._finish(request, first_step, "failed", failure)
        elif window.handed_over:
            self._finish(request, first_step, "handed_over", "", cost)
        elif trace is None:
            self._finish(request, first_step, "aborted", window.ending or "", cost)
        elif callable(trace):
            self._exporting = True
            HiddenThread(functools.partial(self._export, window, trace, cost))
        else:
            self._deliver(window, trace, cost)

    def _export(self, window: Window, make_trace: Callable[[], BinaryIO], cost: Message | None) -> None:
        self._wake()
        try:
            self._deliver(window, make_trace(), cost)
        except Exception as error:
            self._finish(window.request, window.head["first_step"], "failed", str(error), cost)
        finally:
            self._exporting = False

    def _deliver(self, window: Window, trace: BinaryIO, cost: Message | None) -> None:
        request, first_step = window.request, window.head["first_step"]
        size = trace.seek(0, os.SEEK_END)
        trace.seek(0)
        if window.trusted and size > 2 * request.max_event_bytes:
            self._job_grows = False
        if window.ending == "memory" and self._job_grows is None and size < request.max_event_bytes / 4:
            # So few events did not take that memory. The same window is tried again, knowing that.
            trace.close()
            self._job_grows, self.request = True, request._replace(every=1, offset=0)
            self._rest()
        elif size > request.max_trace_bytes:
            trace.close()
            self._finish(request, first_step, "too_large", f"{size} bytes", cost)
        else:
            self._finish(request, first_step, "ok", "", cost, window.record, trace)

    def _stop(self, profiler: Profiler, window: Window) -> tuple[Trace | None, Message]:
        ended = now_ns()
        units = max(0, len(window.marks) - 1) if window.unit != "fragment" else 0
        keep = bool(window.marks) and window.ending not in ("exit", "user_profiler", "interrupted")
        if not units and window.unit != "fragment":
            keep = keep and window.ending in ("time", "memory")
            window.unit, window.marks = "fragment", [*window.marks, ended]
        window.unhook()
        try:
            profiler.synchronize()
        finally:
            drained = now_ns()
            trace = profiler.stop(export=keep and not self._superseded)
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
            "launch_ratio": self._job.launch_ratio,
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


def _runs_backward() -> bool:
    """True on the autograd engine's own threads too."""
    task = private.BACKWARD_TASK.find()
    return task is not None and bool(task() != -1)
