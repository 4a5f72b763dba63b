"""The life of a profiler window. It opens and closes on the main thread; others only leave requests.

The job's signal handlers can raise at any line here. A window therefore counts as open from before its
profiler starts until it has stopped, and its own thread rings the alarm until a `close` has run to the end.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from stepwatch.agent.job import Job
from stepwatch.agent.process.errors import describe, from_signal_handler, is_device_error
from stepwatch.agent.process.threads import HiddenThread
from stepwatch.agent.steps.recorder import Recorder
from stepwatch.agent.steps.timers import Timers
from stepwatch.agent.tracers import Trace, Tracer, nsight, tracer_for
from stepwatch.agent.windows.alarm import Alarm
from stepwatch.agent.windows.growth import Leak
from stepwatch.agent.windows.slowdown import slowdown_ns
from stepwatch.agent.windows.window import Window
from stepwatch.protocol import Message, Outcome, Request

if TYPE_CHECKING:
    from stepwatch.agent.reporter import Reporter

# CUPTI needs work of the job's own between a detach and the next start.
BOUNDARIES_BETWEEN_WINDOWS = 6
MEMORY_GROWTH_LIMIT_BYTES = 1 << 30
YIELD_SECONDS = 10.0
GRACE_SECONDS = 15.0

now_ns = time.perf_counter_ns


def _is_triggered(request: Request | None) -> bool:
    return request is not None and request.reason == "triggered"


class Result(NamedTuple):
    message: Message
    record: Callable[[], Message] | None = None  # slow, so it runs on the reporting thread
    trace: BinaryIO | None = None


class WindowController:
    def __init__(
        self,
        recorder: Recorder,
        timers: Timers,
        job: Job,
        on_alarm: Callable[[int, FrameType | None], None],
        for_child: list[Callable[[], object]],
    ) -> None:
        self.request: Request | None = None
        self.open: Window | None = None
        self.results: deque[Result] = deque()
        self.reporter: Reporter | None = None
        self.cost_ns = 0
        self.device_failed = False
        self._recorder, self._timers, self._job = recorder, timers, job
        self._alarm = Alarm(on_alarm)
        # A child that is forked inside a window would otherwise record for the rest of its life.
        self._for_child, self._mute = for_child, len(for_child)
        for_child.append(int)
        self._tracer: Tracer | None = None
        self._risk: str | None = None
        self._own_request = nsight.own_request()
        self._exporting = self._working = self._superseded = self._user_profiling = False
        self._job_grows: bool | None = None  # whether its own memory has been taken for a window's
        self._closed_ns = self._boundaries_to_rest = 0
        self._last_opening: tuple[int, int] | None = None
        self._pace_seconds = 0.0
        self._leak = Leak()

    def ask(self, request: Request | None) -> None:
        """Any thread may call this."""
        if _is_triggered(request) and not _is_triggered(self.request):
            # Steps from before the slowdown would hide it.
            self._timers.restart_baseline()
        self.request = request
        self._recorder.next_boundary, self._recorder.watches_micro_batches = 0, True

    @property
    def blinds_device(self) -> bool:
        """If so, the daemon must hear of the window at once."""
        return self._is_recording and self._job.accelerator.reads_idle_under_tracer

    @property
    def grace_seconds(self) -> float:
        """How much of a step's delay may be the profiler's. A job that hangs keeps its window open."""
        if (window := self.open) is None:
            return 0.0
        return math.inf if window.handed_over else GRACE_SECONDS

    @property
    def _is_recording(self) -> bool:
        return (window := self.open) is not None and not window.closed

    def refresh(self, *, opening: bool = False) -> Tracer | None:
        if (kind := tracer_for(self._job)) is not None and not isinstance(self._tracer, kind):
            self._tracer = kind(self._job)
        if self._tracer is not None:
            self._tracer.refresh(opening=opening)
        return self._tracer

    def obstacle(self) -> str | None:
        """Why windows cannot open at present, if they cannot."""
        if self._tracer is None:
            return "no_torch" if self._recorder.steps else None
        if self._user_profiling:
            return "user_profiler"
        if self._leak.bytes > MEMORY_GROWTH_LIMIT_BYTES:
            return "memory_growth"
        obstacle = self._tracer.obstacle() or self._job.framework.obstacle()
        if obstacle or self._tracer.hands_over:
            return obstacle
        on_main_thread = self._recorder.thread == threading.main_thread().ident
        return self._alarm.obstacle() or (None if on_main_thread else "side_thread")

    def report(self) -> Message:
        return {
            "obstacle": self.obstacle(),
            "risk": self._risk,
            "handover": nsight.is_wanted(),
            "window_open": self._is_recording,
            "window_seconds": self.cost_ns / 1e9,
        }

    def boundary(self, unit: str, now: int) -> None:
        """A step or a micro-batch has ended."""
        if (window := self.open) is not None:
            if window.thread == threading.get_ident() and window.unit == unit and not window.ending:
                window.ending = window.ending or window.mark(now)
            if window.ending:
                self.close()
        elif self._boundaries_to_rest:
            self._boundaries_to_rest -= 1
        elif (request := self._own_request or self.request) is not None and self._is_due(request, unit, now):
            self._open(request, now)
        self._choose_next_boundary()

    def _choose_next_boundary(self) -> None:
        recorder = self._recorder
        recorder.watches_micro_batches = False  # first, so that a request from now on sets it again
        request = self._own_request or self.request
        if (
            self.open
            or self._boundaries_to_rest
            or (request and request.reason == "demand" and request.every == 1)
        ):
            recorder.next_boundary, recorder.watches_micro_batches = 0, True
        elif request is not None:
            earliest = max(recorder.steps + 1, request.not_before)
            due = earliest + (request.offset - earliest) % request.every
            recorder.next_boundary = min(recorder.next_boundary, due)

    def make_way(self, why: str, *, wait: bool = True) -> None:
        """On any thread: the job is about to do something that an open window could harm."""
        if (window := self.open) is None:
            return
        window.ending = window.ending or why
        if window.thread == threading.get_ident():
            self.close()
        elif wait and not self._job.framework.holds_up_main_thread():
            deadline = time.monotonic() + YIELD_SECONDS
            while self.open is window and time.monotonic() < deadline:
                time.sleep(0.002)

    def user_profiler_starting(self) -> None:
        """Overlapping profilers crash the process, and so does stopping one from another thread."""
        self._user_profiling = True
        if not self._superseded:
            self.make_way("user_profiler")
        if (window := self.open) is not None:
            self._superseded = True
            window.tracer.supersede()

    def user_profiler_stopped(self) -> None:
        self._user_profiling = False
        self._rest()

    def _unit_for(self, request: Request) -> str:
        timers = self._timers
        steps_are_long = 3 * timers.usual_step_ns > request.seconds * 1e9
        split = steps_are_long and timers.usual_micro_batches > 1 and not nsight.is_wanted()
        return "micro_batch" if split else "step"

    def _is_due(self, request: Request, unit: str, now: int) -> bool:
        steps = self._recorder.steps
        if unit == "step" and ((steps - request.offset) % request.every or steps < request.not_before):
            return False
        if self.results or self._exporting or now - self._closed_ns < request.gap_seconds * 1e9:
            return False
        self._timers.fold()
        if unit != "step" and (request.reason != "demand" or self._unit_for(request) != unit):
            return False
        if _is_triggered(request) and not self._timers.has_baseline():
            return False
        measured = self._timers.timed["steps"] > 0 or request.reason == "demand"
        return measured and self._job.framework.may_open_window()

    def _open(self, request: Request, now: int) -> None:
        # Ranks in step all measure the same wall time a step since the last window, and so plan alike.
        steps, nanoseconds = self._timers.timed["steps"], self._timers.timed["nanoseconds"]
        if self._last_opening is not None:
            steps, nanoseconds = self._recorder.steps - self._last_opening[0], now - self._last_opening[1]
        self._pace_seconds = nanoseconds / 1e9 / steps if steps else 0.0
        self._last_opening = self._recorder.steps, now
        try:
            self._working, self._recorder.thread = True, threading.get_ident()
            tracer = self.refresh(opening=True)
            if (obstacle := self.obstacle()) is None and tracer is not None:
                self._risk = tracer.risk()
                obstacle = (
                    "user_profiler" if tracer.in_use() else None if request.reason == "demand" else self._risk
                )
            if obstacle is not None or tracer is None:
                self._refuse(request, "skipped", obstacle or "no_torch")
            else:
                tracer.undisturbed(partial(self._start, tracer, request))
        except Exception as error:
            if self.open is None:
                self._refuse(request, "failed", describe(error))
            elif not from_signal_handler(error):
                self._close(self.open, failure=repr(error))
            if from_signal_handler(error):
                raise
        finally:
            self._working = False

    def _refuse(self, request: Request, outcome: Outcome, detail: str) -> None:
        self.request = self._own_request = None
        self._finish(request, self._recorder.steps, outcome, detail)

    def _start(self, tracer: Tracer, request: Request) -> Window:
        timers, unit = self._timers, self._unit_for(request)
        if self.reporter is not None:
            self.reporter.announce_window()
        # The queued work would have run anyway, so the wait is no cost of ours.
        draining = now_ns()
        tracer.synchronize()
        began = now_ns()
        baseline = timers.baseline(queued_ns=began - draining)
        operators = (
            request.operators or request.shapes or request.memory or self._job.accelerator.kind == "cpu"
        )
        head = {
            "first_step": self._recorder.steps,
            "operators": operators,
            "thread_id": threading.get_native_id(),
            "pid": os.getpid(),
            "baseline": timers.describe(baseline),
            "steady_step_seconds": timers.rhythm.usual_ns / 1e9,
            "facts": {**self._job.facts(), **timers.loader.settings},
        }
        units = baseline["steps" if unit == "step" else "micro_batches"]
        unit_ns = baseline["nanoseconds"] / units if units else float("inf")
        window = Window(request, unit, head, unit_ns, tracer, trusted=bool(self._job_grows))
        self.open, self._superseded, self.request, self._own_request = window, False, None, None
        self._choose_next_boundary()
        self._wake()
        if not tracer.hands_over:
            self._alarm.arm()
            HiddenThread(partial(window.watch, self._alarm.ring))
        # A profiler on another thread sets its flag and then looks for a window, so one sees the other.
        if self._user_profiling:
            window.ending = "user_profiler"
            return window
        self._for_child[self._mute] = tracer.muter()
        tracer.start(operators=operators, shapes=request.shapes, memory=request.memory)
        window.opened(began, self._job.framework)
        self._recorder.ranges = window.ranges
        self._pause(window.start_ns)
        return window

    def close(self, why: str = "") -> None:
        """Close the window, if this thread has one open and can. If not, the alarm tries again."""
        window = self.open
        if window is None or window.thread != threading.get_ident() or self._working:
            return
        window.ending = window.ending or why or "interrupted"
        if self._superseded and self._user_profiling:
            window.tracer.muter()()  # a stop would end the job's profile too
        elif self._job.framework.may_close_window():
            try:
                self._working = True
                self._close(window)
            finally:
                self._working = False

    def _close(self, window: Window, failure: str = "") -> None:
        try:
            if (stopped := window.tracer.undisturbed(partial(self._stop, window))) is None:
                return
        except Exception as error:
            if from_signal_handler(error):
                raise
            stopped, failure, self.device_failed = (None, {}), failure or repr(error), is_device_error(error)
        self._for_child[self._mute] = int
        self._alarm.disarm()
        (trace, cost), request, first_step = stopped, window.request, window.head["first_step"]
        window.closed = True
        if failure:
            self._finish(request, first_step, "failed", failure)
        elif window.handed_over:
            self._finish(request, first_step, "handed_over", "", cost)
        elif trace is None:
            self._finish(request, first_step, "aborted", window.ending or "", cost)
        elif callable(trace):
            self._exporting = True
            HiddenThread(partial(self._export, window, trace, cost))
        else:
            self._deliver(window, trace, cost)
        self.open = None

    def _stop(self, window: Window) -> tuple[Trace | None, Message]:
        ended, self._recorder.ranges = now_ns(), None
        units = max(0, len(window.marks) - 1) if window.unit != "fragment" else 0
        keep = bool(window.marks) and window.ending not in ("exit", "user_profiler", "interrupted")
        if not units and window.unit != "fragment":
            keep = keep and window.ending in ("time", "memory")
            window.unit, window.marks = "fragment", [*window.marks, window.paused_ns or ended]
        window.unhook()
        try:
            window.tracer.synchronize()
        finally:
            drained = now_ns()
            trace = window.tracer.stop(export=keep and not self._superseded)
        stop_ns = now_ns() - drained
        slowed_ns = slowdown_ns(window.marks, window.usual_unit_ns, queued_ns=drained - ended) if units else 0
        self._pause(stop_ns)
        self.cost_ns += slowed_ns
        self._timers.restart_baseline()
        window.add_collections(self._timers.collections.copy())
        self._leak.window_closed(window.resident_bytes)
        return trace, {
            "units": units,
            "pace_seconds": self._pace_seconds,
            "operators": window.head["operators"],
            "start_seconds": window.start_ns / 1e9,
            "stop_seconds": stop_ns / 1e9,
            "slowdown_seconds": slowed_ns / 1e9,
            **window.tracer.figures(),
        }

    def _export(self, window: Window, make_trace: Callable[[], BinaryIO], cost: Message) -> None:
        self._wake()
        try:
            self._deliver(window, make_trace(), cost)
        except Exception as error:
            self._finish(window.request, window.head["first_step"], "failed", str(error), cost)
        finally:
            self._exporting = False

    def _deliver(self, window: Window, trace: BinaryIO, cost: Message) -> None:
        request, first_step = window.request, window.head["first_step"]
        size = trace.seek(0, os.SEEK_END)
        trace.seek(0)
        if window.trusted and size > 2 * request.max_event_bytes:
            self._job_grows = False
        whole = size * request.units / (cost["units"] or 1) if window.ending == "no_room" else size
        was_cut = window.ending in ("memory", "no_room")
        if was_cut and self._job_grows is None and whole < request.max_event_bytes / 4:
            # So few events did not take that memory. The same window is tried again, knowing that.
            trace.close()
            self._job_grows = True
            self._rest()
            self.ask(request)  # at its next turn, so that ranks open it together again
        elif size > request.max_trace_bytes:
            trace.close()
            self._finish(request, first_step, "too_large", f"{size} bytes", cost)
        else:
            self._finish(request, first_step, "ok", "", cost, window.record, trace)

    def _pause(self, nanoseconds: int) -> None:
        self.cost_ns += nanoseconds
        self._recorder.paused(nanoseconds)

    def _rest(self) -> None:
        self._closed_ns = now_ns()
        self._boundaries_to_rest = BOUNDARIES_BETWEEN_WINDOWS
        self._choose_next_boundary()

    def _wake(self) -> None:
        if self.reporter is not None:
            self.reporter.wake()

    def _finish(
        self,
        request: Request,
        first_step: int,
        outcome: Outcome,
        detail: str,
        cost: Message | None = None,
        record: Callable[[], Message] | None = None,
        trace: BinaryIO | None = None,
    ) -> None:
        message = {"reason": request.reason, "first_step": first_step, "outcome": outcome, **(cost or {})}
        self.results.append(Result({**message, "detail": detail[:200]}, record, trace))
        self._rest()
        self._wake()
