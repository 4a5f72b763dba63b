"""The agent's life in a process: waking, forks, cells, the exit, and its reports."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time
from collections import deque
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any

from stepwatch.agent import alarm, forks, handover
from stepwatch.agent.errors import from_signal_handler, ignoring, is_device_error
from stepwatch.agent.job import Job
from stepwatch.agent.link import Link
from stepwatch.agent.routine import Routine
from stepwatch.agent.stacks import Motion, may_interrupt, standing_of
from stepwatch.agent.timers import Timers
from stepwatch.agent.windows import Windows
from stepwatch.agent.wire import Message
from stepwatch.agent.wrapping import bracketed, guarded

# Set so that the sum agrees with the probes of `benchmarks/direct_cost.py`.
WHOLE_TO_TIMED = 2.0
ROUTINE_HOOK_TO_TIMED = 2.4

now_ns = time.perf_counter_ns


class Presence:
    def __init__(self) -> None:
        self.inert = False
        self.torch: Any = None
        self.routine = Routine()
        self.torch_on_main_thread = True
        self.collections: deque[tuple[str, int]] = deque(maxlen=1 << 16)
        self._missing_hooks: list[str] = []
        self._registered = False
        self._reset()

    def _reset(self) -> None:
        self.routine.in_fetch = self.routine.in_backward = self.routine.in_optimizer = False
        self.timers = Timers(self.routine)
        self.job = Job()
        self.job.missing_hooks = self._missing_hooks
        self.forked = False
        self.job.for_child = forks.builtins_for_child()
        self.job.for_child += (
            partial(setattr, self, "forked", True),
            partial(setattr, self.routine, "on", False),
        )
        self.windows = Windows(
            self.timers, self.job, alarm.Alarm(self._alarm_rang), self._wake, self._announce
        )
        self._baseline = 0
        self._link: Link | None = None
        self._thread = get_ident()
        self._idle = False

        self._progress = 0
        self._reported = (0, 0)
        self._motion = Motion()
        self._hook_ns = 0
        self._wants_readings = True
        self._allocator: Message | None = None

    def _activate(self) -> None:
        """The process has shown that it trains."""
        self._link = Link(self.windows, self._report, self._tick, self.job.for_child)
        self._thread = get_ident()
        if not self._registered:  # a forked child inherits these
            self._registered = True
            atexit.register(self._exiting)
            os._exit = bracketed(os._exit, self._exiting)  # as multiprocessing's children leave
            os.fork = forks.around_fork(os.fork, self._before_fork)
            signal.signal = bracketed(signal.signal, self._setting_handler)
            shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
            if shell is not None:
                shell.events.register("post_run_cell", self._cell_ended)

    def _wake(self) -> None:
        if self._link is not None:
            self._link.wake()

    def _announce(self) -> None:
        if self._link is not None:
            self._link.announce_window()

    def fault(self, error: Exception) -> None:
        if from_signal_handler(error):
            raise error
        if isinstance(error, RecursionError | MemoryError):  # the job is at a limit, and may come back
            return
        self.inert, self.routine.on = True, False
        with ignoring(Exception):
            self.windows.close()
            print(f"stepwatch: the agent has turned itself off after {error!r}", file=sys.stderr)
            if self._link is not None:
                self._link.leave()

    def _catch_up(self) -> None:
        """Count what has happened since the last hook."""

    def catch_up_on_builtins(self) -> None:
        """Act on what the callbacks that may run no Python code have left."""
        # A trainer's children are its helpers. A launcher's may be the trainers.
        if self.forked and self.timers.steps:
            self.inert = True
        elif self.forked:
            self._reset()

    @guarded
    def _exiting(self, _args: object = None) -> None:
        self._catch_up()
        self.windows.request = None
        self.windows.close("exit")
        if self._link is not None:
            suspect = self.windows.device_failed or is_device_error(getattr(sys, "last_value", None))
            self._link.leave(blameless=not suspect)

    @guarded
    def _cell_ended(self, _result: object = None) -> None:
        if get_ident() == self._thread:
            self.windows.close("cell")
            self.timers.interrupt()
            self._idle = True

    @guarded
    def _before_fork(self) -> None:
        self.windows.close("fork")

    @guarded
    def _setting_handler(self, args: Any) -> None:
        """Lightning, for one, puts back the handlers of all signals when training ends."""
        if args[:1] == (alarm.SIGNAL,):
            self.windows.close("signal")

    @guarded
    def hook_missing(self, name: str) -> None:
        self._missing_hooks.append(name)
        self.windows.make_way("interrupted")

    # Windows

    def _begin(self, name: str) -> None:
        if (window := self.windows.open) is not None:
            window.ranges.begin(name)

    def _stamp(self, kind: str, began: int, now: int, name: str | None = None) -> None:
        if (window := self.windows.open) is not None and window.thread == get_ident():
            window.ranges.add(kind, name or kind, began, now)

    def _alarm_rang(self, _number: int, frame: FrameType | None) -> None:
        """Also when the agent has turned itself off, since its window may still be open."""
        with ignoring(Exception):
            window = self.windows.open
            if not self.forked and window is not None and window.ending and may_interrupt(frame):
                self.windows.close()

    # The job's own profiler

    @guarded
    def user_profiler_starting(self, *_: object) -> None:
        self.windows.user_profiler_starting()

    @guarded
    def user_profiler_stopped(self, *_: object) -> None:
        self.windows.user_profiler_stopped()

    @guarded
    def other_tool_imported(self) -> None:
        """An open window closes before the tool can start. From then on the import itself is the obstacle."""
        self.windows.user_profiler_starting()
        self.windows.user_profiler_stopped()

    # On the reporting thread

    def _tick(self) -> None:
        self.timers.bucket_routine_steps()

    @property
    def hook_seconds(self) -> float:
        """A hook cannot time the calls into it, so the part that it does time is scaled."""
        return (WHOLE_TO_TIMED * self._hook_ns + ROUTINE_HOOK_TO_TIMED * self.routine.timed_part_ns()) / 1e9

    def _report(self) -> Message:
        steps, progress = self._reported
        self._reported = self.timers.steps, self._progress + self.routine.fetches + self.routine.backwards
        moving, stack = progress != self._reported[1], []
        if steps == self.timers.steps:
            self._allocator = self.job.allocator()
        if not moving:
            moving, stack = self._motion.moved(self._thread), standing_of(self._thread)
        self._wants_readings, self.routine.on = True, False
        return {
            "type": "report",
            **self.timers.report(),
            **self.job.report(),
            "baseline": self._baseline,
            "allocator": self._allocator,
            "idle": self._idle,
            "moving": moving,
            "stack": stack,
            "obstacle": self.windows.obstacle(),
            "risk": self.windows.risk,
            "handover": handover.is_wanted(),
            "window_open": self.windows.open is not None,
            "always_on_seconds": self.hook_seconds + (self._link.reporting_seconds() if self._link else 0.0),
            "window_seconds": (self.windows.cost_ns + self.windows.record_ns) / 1e9,
        }
