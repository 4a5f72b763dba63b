"""Everything that the daemon knows about one training process."""

import asyncio
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from stepwatch.agent import wire
from stepwatch.agent.wire import Request
from stepwatch.analysis.evidence import DeviceCounters, JobFacts
from stepwatch.analysis.live import judge
from stepwatch.analysis.results import Analysis, Verdict
from stepwatch.daemon.budget import Budget
from stepwatch.daemon.history import History, Stretch
from stepwatch.daemon.holds import Exposure, Holds, was_asked_to_stop
from stepwatch.daemon.memory_trend import MemoryTrend
from stepwatch.daemon.messages import Hello, ProfileQuery, Report, WindowClosed, clean
from stepwatch.daemon.planner import Planner
from stepwatch.daemon.progress import Progress
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.slowdowns import Leftover, Regression
from stepwatch.daemon.store import StoredWindow
from stepwatch.daemon.tenants import Peer
from stepwatch.model import WINDOW_OUTCOMES, StepHistogram, WindowSummary, Workload
from stepwatch.readings import Device, DeviceProcess, ProcessUsage

log = logging.getLogger("stepwatch")

WINDOWS_IN_VERDICT = 3
WINDOWS_SHOWN = 100
MAX_WAITING_ANALYSES = 2
FAILURES_TO_STOP = 3
# A report costs the job far more than a step's timers, so only a young job reports often.
YOUNG_SECONDS = 30.0
SAMPLES_A_YOUNG_REPORT, SAMPLES_A_REPORT, LONGEST_REPORT_SECONDS = 2, 5, 10.0


def _is_disturbed(before: Report, after: Report) -> bool:
    """Whether the device did anything between two reports but run timed steps with no profiler."""
    return (
        after.window_open
        or after.window_seconds != before.window_seconds
        or after.between_steps_seconds != before.between_steps_seconds
        or after.steps - before.steps != after.timed.steps - before.timed.steps
    )


@dataclass(frozen=True)
class Demand:
    query: ProfileQuery
    answer: asyncio.Future[StoredWindow]


class Trainer:
    def __init__(
        self,
        name: str,
        owner: str,
        hello: Hello,
        peer: Peer,
        send: Callable[[wire.Message], None],
        now: float,
        holds: Holds,
    ) -> None:
        self.name = name
        self.owner = owner
        self.hello = hello
        self.peer = peer
        self.report = Report()
        self.state = "starting"
        self.ended_at: float | None = None
        self.demand: Demand | None = None
        self.demand_turn = asyncio.Lock()
        self.waiting_analyses = 0
        self.usage: ProcessUsage | None = None
        self.device: Device | None = None
        self.analyses: deque[Analysis] = deque(maxlen=WINDOWS_IN_VERDICT)

        self._send = send
        self._report_seconds = 0.0
        self._request: Request | None = None
        self._planner = Planner(hello.name, distributed=hello.world_size > 1)
        self._progress = Progress(now)
        self._budget = Budget(now)
        self._connected_at = self._ticked_at = now
        self._heard = False
        self._windows: deque[WindowSummary] = deque(maxlen=WINDOWS_SHOWN)
        self._window_counts = Counter(dict.fromkeys(WINDOW_OUTCOMES, 0))
        self._windows_off: str | None = None
        self._failures = 0
        self._exposure = Exposure()
        self._holds = holds
        self._hold_key = owner, peer.tenant.uid, clean(hello.name)
        holds.seen_alive(self._hold_key, hello.process)
        self._ledger_seconds: defaultdict[str, float] = defaultdict(float)
        self._state_seconds: defaultdict[str, float] = defaultdict(float)
        self._on_device: DeviceProcess | None = None
        self._memory = MemoryTrend()
        self._start_baseline(None)

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    def __str__(self) -> str:
        return f"workload {self.full_name} rank {self.hello.rank}"

    def _start_baseline(self, last: Report | None) -> None:
        self._history = History(None if last is None else last.timed)
        self._regression = Regression()
        self._leftover = Leftover()
        self._verdict = Verdict()
        self._recent: Stretch | None = None
        self._needs_verdict = False
        self.analyses.clear()
        self._with_shapes: Analysis | None = None
        self.last_good: Analysis | None = None  # from before any present slowdown

    # What the agent says

    def reported(self, report: Report, now: float, settings: Settings) -> None:
        if not self._heard:
            self._heard = True
            # A job that is still young has no past that would mislead.
            self._history = History(
                self.report.timed if report.timed.seconds < settings.verdict_span else None
            )
        elif report.baseline != self.report.baseline:
            log.info("%s has a new optimiser, and a new baseline", self)
            self._start_baseline(report)
            self._planner.job_changed()
        if _is_disturbed(self.report, report):
            self._history.disturbed()
        self._needs_verdict |= report.timed.steps != self.report.timed.steps
        self.report = report
        self._progress.update(report, now, self._report_seconds)
        self._history.add(report.timed)
        self._budget.reported(report.always_on_seconds, self._utilization)
        if report.allocator is not None:
            capacity = self.device.memory_total_bytes if self.device else None
            self._memory.add(report.allocator, now, self._report_seconds, capacity)

    def hung_up(self, now: float) -> None:
        exposed = not self.report.leaving and self._exposure.lasts(now, self.report.timed.seconds)
        if exposed and not was_asked_to_stop(self.peer.pid):
            log.warning("%s died inside a window, so the workload gets no more", self)
            self._holds.place(self._hold_key, "died_in_window", self.hello.process)

    def window_opening(self) -> None:
        self._exposure.opened()

    def window_closed(self, window: WindowClosed, now: float) -> None:
        self._exposure.closed(now, self.report.timed.seconds)
        # The agent may hold a request that crossed this window on the way.
        self._request = None
        self._send({"type": "cancel_window"})
        self._planner.closed(window)
        # A triggered window follows a slowdown that was none of ours.
        if window.cost_seconds and window.reason != "triggered":
            self._leftover.window_closed(self._history, self.report.timed.seconds, window.launch_ratio)

    def window_judged(self, summary: WindowSummary, analysis: Analysis | None, settings: Settings) -> None:
        self._count_failures(summary)
        self._windows.append(summary)
        self._window_counts[summary.outcome] += 1
        if analysis is not None and summary.outcome == "ok":
            self.analyses.append(analysis)
            if analysis.flops is not None:
                self._with_shapes = analysis
            if self.last_good is None or self._runs_as_usual():
                self.last_good = analysis
            self._judge(settings)  # at once, so that no answer lists a window that its verdict lacks

    def _count_failures(self, summary: WindowSummary) -> None:
        if summary.outcome == "ok":
            self._failures = 0
            if summary.reason == "demand" and self.ended_at is None:
                self._holds.lift(self._hold_key)
        elif summary.outcome in ("poor", "too_large", "failed"):
            self._failures += 1
            if self._failures >= FAILURES_TO_STOP:
                self._holds.place(self._hold_key, "repeated_failures")

    def _runs_as_usual(self) -> bool:
        latest = self._history.last(0)
        return not self._regression.slow and (latest is None or self._regression.is_usual(latest))

    @property
    def facts(self) -> JobFacts:
        return replace(self.report.facts, idle_cores=self.usage.idle_cores if self.usage else None)

    def counters(self, seconds: float) -> DeviceCounters | None:
        stretch = self._history.last(seconds)
        return stretch.counters if stretch else None

    # Each sampling interval

    def observe(self, device: Device | None, on_device: DeviceProcess | None, *, shared: bool) -> None:
        self.device, self._on_device = device, on_device
        own_accelerator = device is not None and device.kind != "cpu" and not shared
        if device and own_accelerator and self.state == "training":
            self._history.observe(device)

    def advance(self, now: float, settings: Settings, device_share: float) -> None:
        if self._needs_verdict:
            self._needs_verdict = False
            self._watch_speed(settings)
            self._judge(settings)
        if self.state != "ended":
            self._account((now - self._ticked_at) * device_share)
        self._ticked_at = now
        state = "ended" if self.ended_at is not None else self._live_state(now, settings)
        if state != self.state:
            log.info("%s is %s", self, "between steps" if state == "working" else state)
            self.state = state

    def _live_state(self, now: float, settings: Settings) -> str:
        report = self.report
        mean_step = report.step_bucket_seconds / max(1, sum(report.step_buckets))
        usual_gap = 3 * (self._step_seconds or mean_step) + 2 * self._report_seconds + 1
        return self._progress.state(now, usual_gap, settings.stall_after, self._utilization)

    @property
    def _utilization(self) -> float | None:
        return self.device.utilization if self.device and self.device.kind != "cpu" else None

    @property
    def _step_seconds(self) -> float | None:
        return self._recent.timers.seconds / self._recent.timers.steps if self._recent else None

    def _watch_speed(self, settings: Settings) -> None:
        timed_seconds = self.report.timed.seconds
        self._recent = self._history.last(settings.verdict_span)
        was_slow = self._leftover.stays_slow
        self._leftover.update(self._history, timed_seconds)
        if self._leftover.stays_slow and not was_slow:
            self._holds.place(self._hold_key, "stays_slow")
        elif was_slow and not self._leftover.stays_slow:
            self._holds.lift(self._hold_key, "stays_slow")
        if self._regression.update(self._history, timed_seconds, settings.verdict_span):
            log.info("%s has slowed down", self)
            self._planner.triggered = True

    def _judge(self, settings: Settings) -> None:
        if (present := self._history.present(settings.verdict_span)) is None:
            return
        verdict = judge(present.timers, present.counters, self.facts, self.analyses, self._verdict)
        if verdict.cause != self._verdict.cause:
            where = next(
                (finding.where for finding in verdict.findings if finding.cause == verdict.cause), None
            )
            log.info("%s: the cause is %s%s", self, verdict.cause, f", at {clean(where)}" if where else "")
        self._verdict = verdict
        self._planner.judged(present.timers.seconds / present.timers.steps, verdict.ledger)

    def _collective_wait(self) -> float | None:
        if self.hello.world_size == 1 or not self.analyses:
            return None
        return self._verdict.ledger.get("communication", 0.0)

    def _account(self, seconds: float) -> None:
        self._state_seconds[self.state] += seconds
        if self.state == "training":
            for part, share in (self._verdict.ledger or {"unknown": 1.0}).items():
                self._ledger_seconds[part] += share * seconds

    # Windows

    def obstacle(self, settings: Settings) -> str | None:
        """Why not even a window on demand can open."""
        return "timers_only" if settings.timers_only else self.report.obstacle

    def steer(self, now: float, settings: Settings) -> None:
        """Tell the agent how often to report, and which window to open next."""
        if self.ended_at is not None:
            return
        samples = SAMPLES_A_YOUNG_REPORT if now - self._connected_at < YOUNG_SECONDS else SAMPLES_A_REPORT
        if self._report_seconds != (
            seconds := min(samples * settings.sample_interval, LONGEST_REPORT_SECONDS)
        ):
            self._report_seconds = seconds
            self._send({"type": "settings", "report_seconds": self._report_seconds})
        off = self.obstacle(settings) or self._reason_to_stop(now, settings)
        if off != self._windows_off:
            log.info("%s: windows are %s", self, f"off ({off})" if off else "on")
            self._windows_off = off
        request: Request | None
        if self.demand is not None and not self.obstacle(settings):
            request = self._planner.on_demand(self.demand.query, self._step_seconds, settings)
            if self._request is not None and self._request.reason == "demand":
                return
        else:
            request = None if off else self._plan(now, settings)
        # A new request while a window is open would be for one more window.
        if request != self._request and not (request and self.report.window_open):
            self._request = request
            self._send({"type": "open_window", **request._asdict()} if request else {"type": "cancel_window"})

    def _reason_to_stop(self, now: float, settings: Settings) -> str | None:
        if self.report.handover:
            return "handover"
        if self.report.risk:
            return self.report.risk
        if reason := self._holds.reason(self._hold_key):
            return reason
        overdue = self._windows and now - self._connected_at > settings.window_interval
        spent = self._budget.left_for_windows(settings.overhead_budget, now)[0] <= 0
        return "budget" if overdue and spent else None

    def _plan(self, now: float, settings: Settings) -> Request | None:
        if self._step_seconds is None or self.waiting_analyses >= MAX_WAITING_ANALYSES:
            return None
        ratio, seconds = self._budget.left_for_windows(settings.overhead_budget, now)
        return self._planner.plan(
            settings,
            max(self._step_seconds, 1e-6),
            on_cpu=self.report.facts.device == "cpu",
            spare_ratio=ratio,
            credit=seconds - self._planner.budgeted_seconds,
        )

    def snapshot(self, now: float) -> Workload:
        report, recent = self.report, self._recent.timers if self._recent else None
        return Workload(
            name=self.name,
            owner=self.owner,
            rank=self.hello.rank,
            world_size=self.hello.world_size,
            pid=self.peer.pid or self.hello.pid,
            state=self.state,
            device_uuid=self.device.uuid if self.device else None,
            facts=self.facts,
            steps=report.steps,
            micro_batches=report.micro_batches,
            samples=report.samples,
            step_histogram=StepHistogram(wire.STEP_BUCKETS, report.step_buckets, report.step_bucket_seconds),
            step_seconds=self._step_seconds,
            micro_batches_per_second=recent.micro_batches / recent.seconds if recent else None,
            samples_per_second=recent.samples / recent.seconds if recent and recent.samples else None,
            throughput_ratio=self._regression.throughput_ratio,
            seconds_since_step=now - self._progress.stepped_at,
            between_steps_seconds=report.between_steps_seconds,
            timer_seconds={
                kind: report.timer_seconds[kind] for kind in wire.TIMERS if kind in report.timer_seconds
            },
            sections={clean(name): totals for name, totals in report.sections.items()},
            alerts=self.hello.alerts,
            answering=self.ended_at is not None or self._progress.answering(now),
            stack=report.stack if self.state in ("stalled", "hung") else (),
            peer_group=report.facts.peer_group and clean(report.facts.peer_group, 16),
            collective_wait_ratio=self._collective_wait(),
            verdict=self._verdict,
            ledger_seconds=dict(self._ledger_seconds),
            state_seconds=dict(self._state_seconds),
            allocator=report.allocator,
            memory=self._memory.outlook,
            usage=self.usage,
            on_device=self._on_device,
            windows=tuple(self._windows),
            window_counts=dict(self._window_counts),
            windows_off=self._windows_off,
            latest_analysis=self.analyses[-1] if self.analyses else None,
            latest_operator_analysis=self._with_shapes,
            overhead_seconds=report.always_on_seconds + report.window_seconds,
            budgeted_overhead_seconds=self._budget.always_on_seconds + self._planner.budgeted_seconds,
            slowdown_after_window=self._leftover.ratio,
        )
