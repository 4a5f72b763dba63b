"""The agent's life in a process: waking, forks, cells, the exit, and its reports."""

import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any

from stepwatch.agent.exits import Exit, hook_exits
from stepwatch.agent.frameworks import Framework
from stepwatch.agent.identity import own_identity
from stepwatch.agent.job import Job
from stepwatch.agent.process import forks
from stepwatch.agent.process.clocks import process_age
from stepwatch.agent.process.errors import from_signal_handler, ignoring, is_device_error
from stepwatch.agent.process.gc_clock import gc_callback
from stepwatch.agent.process.wrapping import bracketed, hide_from_compiler
from stepwatch.agent.reporter import Reporter
from stepwatch.agent.sampler import Sampler
from stepwatch.agent.stacks import Motion, may_interrupt, stack_of, waits_in
from stepwatch.agent.steps.recorder import Recorder
from stepwatch.agent.steps.timers import Timers
from stepwatch.agent.windows import alarm
from stepwatch.agent.windows.controller import WindowController
from stepwatch.protocol import Message

# A hook cannot time the calls into it. So the end of one is timed now and then, and stands for each hook
# after this factor, which makes the sum agree with the probes of `benchmarks/direct_cost.py`.
HOOK_TO_TIMED = 4.5
STEPS_A_TIMING = 64
# One pause of the thread must not pass for the cost of many steps.
LONGEST_TIMING_NS = 4000
WAKING_SECONDS = 2.0
_LAUNCHING = ("/multiprocessing/", "/subprocess.py", "/torch/distributed/", "importlib._bootstrap")


class Agent:
    def __init__(self) -> None:
        self.recorder = Recorder(self.boundary)
        self.before_exit: list[Callable[[], None]] = []
        self.job = Job(Framework())
        self._has_woken = self._hooks_forks = False
        self.user_profiler_starting = self.guarded(lambda *_: self.windows.user_profiler_starting())
        self.user_profiler_stopped = self.guarded(lambda *_: self.windows.user_profiler_stopped())
        hide_from_compiler(self.revive, self.fault, self._alarm_rang, self.recorder.begin, callees=True)
        self._reset()

    def _reset(self) -> None:
        self.on, self._forked = True, False
        self.recorder.reset()
        self.timers = Timers(self.recorder)
        self.job = Job(self.job.framework)
        self._exit = Exit()
        self._for_child = forks.builtins_for_child()
        self._for_child += partial(setattr, self, "on", False), partial(setattr, self, "_forked", True)
        self.reporter: Reporter | None = None
        self.sampler = Sampler(self.recorder, self.timers, self.job)
        self.woke_at: float | None = None
        self._started_at = min(self.sampler.since, time.perf_counter() - process_age())
        self._watched_since = self._idle_at = self.sampler.since
        self.windows = WindowController(
            self.recorder, self.timers, self.job, self._alarm_rang, self._for_child
        )
        self._idle_at_step: int | None = None
        self._reported = (0, 0)
        self._motion = Motion()
        self._wants_readings = True
        self._allocator: Message | None = None
        self._hook_ns = self._priced_calls = self._baseline = 0
        self._timing_ns = LONGEST_TIMING_NS // 2

    def use(self, framework: Framework) -> None:
        framework.install(self)
        if not framework.is_front_end and type(self.job.framework) is Framework:
            self.job.framework = framework
        if self.on:
            self._start_reporter()

    def _start_reporter(self) -> Reporter:
        """It only samples, until the process wakes."""
        self._exit.watch()
        if self.reporter is None:
            self.reporter = self.windows.reporter = Reporter(
                self, self.windows, self.sampler, self._for_child
            )
        if not self._hooks_forks:  # a forked child inherits the hook
            self._hooks_forks = True
            os.fork = forks.around_fork(os.fork, self.guarded(lambda: self.windows.close("fork")))
            # This early, since `sys.exit(main())` looks the function up before the job begins.
            hook_exits(self.guarded(lambda args: self._exit.exiting(args)))
        return self.reporter

    def wake(self, *, look: bool = False) -> None:
        """The process uses a device, a loader or a model. `look` needs the job's own thread."""
        if look and not self.job.has_optimizer:
            self.job.find_device(None)
        if self.woke_at is not None or self.job.framework.is_helper():
            return
        self.woke_at = self.sampler.young_since = time.perf_counter()
        if self.reporter is None or get_ident() != self.reporter.thread:
            self.recorder.thread = get_ident()
        if not self._has_woken:  # a forked child inherits these
            self._has_woken, leave = True, self.guarded(self._leave)
            gc.callbacks.append(gc_callback(self.recorder.events.append))
            atexit.register(leave)
            os._exit = bracketed(os._exit, leave)  # multiprocessing's children end with this
            signal.signal = bracketed(signal.signal, self.guarded(self._setting_handler))
            if (shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()) is not None:
                shell.events.register("post_run_cell", self.guarded(self._cell_ended))
        self._start_reporter().wake()

    def guarded(self, action: Callable[..., None]) -> Callable[..., None]:
        """For a call from the job's thread: a fault of ours turns the agent off, and the job goes on."""

        def guard(*args: Any) -> None:
            try:
                if self.on or self.revive():
                    action(*args)
            except Exception as error:
                self.fault(error)

        hide_from_compiler(guard, callees=True)
        return guard

    def revive(self) -> bool:
        """A trainer's children are its helpers, but a launcher's may be the trainers."""
        if self._forked and not self.recorder.steps:
            self._reset()
        return self.on

    def fault(self, error: Exception) -> None:
        if from_signal_handler(error):
            raise error
        if isinstance(error, RecursionError | MemoryError):  # the job is at a limit, and may come back
            return
        self.on = False
        with ignoring(Exception):
            self.windows.close()
            print(f"stepwatch: the agent has turned itself off after {error!r}", file=sys.stderr)
            if self.reporter is not None:
                self.reporter.leave()

    def _leave(self, args: tuple[Any, ...] | None = None) -> None:
        self._exit.ending(args)
        for action in self.before_exit:
            action()
        self.windows.request = None
        self.windows.close("exit")
        if self.reporter is not None and self.woke_at is not None:
            suspect = self.windows.device_failed or is_device_error(getattr(sys, "last_value", None))
            self.reporter.leave(blameless=not suspect)

    def _cell_ended(self, _result: object = None) -> None:
        if get_ident() == self.recorder.thread:
            self.windows.close("cell")
            self.recorder.note("interrupt")
            self._idle_at_step = self.recorder.steps

    def _setting_handler(self, args: Any) -> None:
        """Lightning, for one, puts back the handlers of all signals when training ends."""
        if args[:1] == (alarm.SIGNAL,):
            self.windows.close("signal")

    def _alarm_rang(self, _number: int, frame: FrameType | None) -> None:
        """This acts also when the agent has turned itself off, since its window may still be open."""
        with ignoring(Exception):
            window = self.windows.open
            if not self._forked and window is not None and window.ending and may_interrupt(frame):
                self.windows.close()

    def boundary(self, unit: str, optimizer: Any, now: int) -> None:
        """The work that not every step needs."""
        if unit == "step":
            self._timing_ns += (min(self.recorder.hook_end_ns, LONGEST_TIMING_NS) - self._timing_ns) // 4
            self.recorder.next_boundary = self.recorder.steps + STEPS_A_TIMING
            self.recorder.thread = get_ident()
            self.wake()
            if self._baseline != self.recorder.baseline:
                self._baseline, self._wants_readings = self.recorder.baseline, True
                self.windows.close("new_optimizer")
            # Readings are taken once for each report, at the same point of the step, so that they compare.
            if self._wants_readings and self.windows.open is None:
                self._wants_readings = False
                self.job.look(optimizer)
                self.windows.refresh()
                self._allocator = self.job.accelerator.allocator()
            self._hook_ns += time.perf_counter_ns() - now
        self.windows.boundary(unit, now)

    # These run on the reporting thread.

    def is_awake(self) -> bool:
        """No hook shows that a model or a device is in use. A launcher may have either, and only waits."""
        if self.woke_at is None and self.sampler.samples:
            latest, job = self.sampler.samples[-1], self.job
            if not (job.has_model or job.framework.uses_device()) or waits_in(latest.stack, *_LAUNCHING):
                self._idle_at = latest.at
            elif latest.at - self._idle_at > WAKING_SECONDS:
                self.wake()
        return self.woke_at is not None

    def tick(self) -> None:
        self.timers.fold()

    def hello(self) -> Message:
        return {
            **own_identity(*self.job.rank_and_world_size()),
            "age": time.perf_counter() - self._started_at,
        }

    def run_key(self) -> str | None:
        return self.hello()["run"] if self.job.rank_and_world_size()[1] > 1 else None

    def hook_seconds(self) -> float:
        recorder = self.recorder
        calls = (
            recorder.steps + recorder.micro_batches + recorder.fetches + recorder.calls + self.timers.calls
        )
        self._hook_ns += int(HOOK_TO_TIMED * self._timing_ns * (calls - self._priced_calls))
        self._priced_calls = calls
        return self._hook_ns / 1e9

    def _wall(self) -> Message:
        now = time.perf_counter_ns()
        settled = self.timers.settle(now, grace_ns=self.windows.grace_seconds * 1e9)
        samples = self.sampler.report(settled["settled"])
        is_first = samples["since"] == self._watched_since
        times = {"clock": now / 1e9, "started": self._started_at, "woke": self.woke_at, "is_first": is_first}
        return {**times, **settled, **samples}

    def report(self) -> Message:
        recorder, totals, hook_seconds = self.recorder, self.timers.report(), self.hook_seconds()
        (steps, calls), self._reported = self._reported, (totals["steps"], self._priced_calls)
        moving, stack = calls != self._priced_calls, []
        if steps == totals["steps"]:
            self._allocator = self.job.accelerator.allocator()
        if not moving:
            moving, stack = self._motion.moved(recorder.thread), stack_of(recorder.thread)
        self._wants_readings, recorder.next_boundary = True, 0
        wall = self._wall()
        # A window earns no grace here: a rank that tells no groups passes for the one that has not joined.
        is_stuck = not moving and self.timers.is_late(time.perf_counter_ns())
        return {
            "type": "report",
            **totals,
            **self.windows.report(),
            "sections": {name: (ns / 1e9, calls) for name, (ns, calls) in recorder.sections.copy().items()},
            "facts": {**self.job.facts(), **self.timers.loader.settings},
            "device_uuid": self.job.accelerator.uuid,
            "baseline": recorder.baseline,
            "allocator": self._allocator,
            "idle": self._idle_at_step == recorder.steps,
            "moving": moving,
            "stack": stack,
            **({"groups": self.job.framework.groups()} if is_stuck else {}),
            "wall": wall,
            "exit": self._exit.described,
            "always_on_seconds": hook_seconds + (self.reporter.busy_seconds() if self.reporter else 0.0),
        }
