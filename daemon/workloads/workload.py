"""One process of a job: what it last said, its state, and the parts that judge it and steer its windows."""

import logging
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from stepwatch import protocol
from stepwatch.daemon.host.tenants import Peer
from stepwatch.daemon.messages import Hello, Report, WindowClosed, clean
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.store.suspensions import Suspensions
from stepwatch.daemon.windows.controller import Answer, WindowController
from stepwatch.daemon.workloads.diagnosis import StepDiagnosis
from stepwatch.daemon.workloads.history import History
from stepwatch.daemon.workloads.memory_trend import MemoryTrend
from stepwatch.daemon.workloads.state import Progress
from stepwatch.records.analysis import Analysis
from stepwatch.records.devices import Device, DeviceProcess, ProcessUsage
from stepwatch.records.job import JobFacts
from stepwatch.records.snapshot import State, StepHistogram, WindowSummary, WorkloadStatus

log = logging.getLogger("stepwatch")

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


class Workload:
    def __init__(
        self,
        name: str,
        owner: str,
        hello: Hello,
        peer: Peer,
        send: Callable[[protocol.Message], None],
        now: float,
        suspensions: Suspensions,
    ) -> None:
        self.name, self.owner, self.hello, self.peer = name, owner, hello, peer
        self.report = Report()
        self.state: State = "starting"
        self.ended_at: float | None = None
        self.usage: ProcessUsage | None = None
        self.device: Device | None = None
        self.diagnosis = StepDiagnosis(None)
        key = owner, peer.tenant.uid, clean(hello.name)
        self.windows = WindowController(str(self), hello, peer.pid, send, now, suspensions, key)

        self._send = send
        self._report_seconds = 0.0
        self._progress = Progress(now)
        self._connected_at = self._ticked_at = now
        self._heard = self._needs_verdict = False
        self._ledger_seconds: defaultdict[str, float] = defaultdict(float)
        self._state_seconds: defaultdict[str, float] = defaultdict(float)
        self._on_device: DeviceProcess | None = None
        self._memory = MemoryTrend()

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    def __str__(self) -> str:
        return f"workload {self.full_name} rank {self.hello.rank}"

    @property
    def facts(self) -> JobFacts:
        return replace(self.report.facts, idle_cores=self.usage.idle_cores if self.usage else None)

    @property
    def _utilization(self) -> float | None:
        return self.device.utilization if self.device and self.device.kind != "cpu" else None

    # What the agent says

    def reported(self, report: Report, now: float, settings: Settings) -> None:
        if not self._heard:
            self._heard = True
            # A job that is still young has no past that would mislead.
            is_young = report.timed.seconds < settings.verdict_span
            self.diagnosis.history = History(self.report.timed if is_young else None)
        elif report.baseline != self.report.baseline:
            log.info("%s has a new optimiser, and a new baseline", self)
            self.diagnosis = StepDiagnosis(report.timed)
            self.windows.planner.job_changed()
        if _is_disturbed(self.report, report):
            self.diagnosis.history.disturbed()
        self._needs_verdict |= report.timed.steps != self.report.timed.steps
        self.report = report
        self._progress.update(report, now, self._report_seconds)
        self.diagnosis.history.add(report.timed)
        self.windows.budget.reported(report.always_on_seconds, self._utilization)
        if report.allocator is not None:
            capacity = self.device.memory_total_bytes if self.device else None
            self._memory.add(report.allocator, now, self._report_seconds, capacity)

    def window_closed(self, window: WindowClosed, now: float) -> Answer | None:
        # A triggered window follows a slowdown that was none of ours.
        if window.cost_seconds and window.reason != "triggered":
            history, timed_seconds = self.diagnosis.history, self.report.timed.seconds
            self.diagnosis.after_window.window_closed(history, timed_seconds, window.launch_ratio)
        return self.windows.closed(window, self.report, now)

    def window_judged(self, summary: WindowSummary, analysis: Analysis | None, settings: Settings) -> None:
        self.windows.judged(summary)
        if analysis is not None and summary.outcome == "ok":
            self.diagnosis.add_window(analysis)
            self._judge(settings)  # at once, so that no answer lists a window that its verdict lacks

    def end(self, now: float) -> None:
        self.ended_at = now
        self.windows.end()

    # Each sampling interval

    def observe(self, device: Device | None, on_device: DeviceProcess | None, *, shared: bool) -> None:
        self.device, self._on_device = device, on_device
        if device and device.kind != "cpu" and not shared and self.state == "training":
            self.diagnosis.history.observe(device)

    def advance(self, now: float, settings: Settings, device_share: float) -> None:
        if self._needs_verdict:
            self._needs_verdict = False
            if self.diagnosis.watch_speed(self.report.timed.seconds, settings.verdict_span):
                log.info("%s has slowed down", self)
                self.windows.planner.triggered = True
            self.windows.note_slowdown(self.diagnosis.after_window.stays_slow)
            self._judge(settings)
        if self.state != "ended":
            self._account((now - self._ticked_at) * device_share)
        self._ticked_at = now
        state = "ended" if self.ended_at is not None else self._live_state(now, settings)
        if state != self.state:
            log.info("%s is %s", self, "between steps" if state == "working" else state)
            self.state = state

    def steer(self, now: float, settings: Settings) -> None:
        """Tell the agent how often to report, and which window to open next."""
        if self.ended_at is not None:
            return
        samples = SAMPLES_A_YOUNG_REPORT if now - self._connected_at < YOUNG_SECONDS else SAMPLES_A_REPORT
        seconds = min(samples * settings.sample_interval, LONGEST_REPORT_SECONDS)
        if seconds != self._report_seconds:
            self._report_seconds = seconds
            self._send({"type": "settings", "report_seconds": seconds})
        self.windows.steer(self.report, self.diagnosis.step_seconds, now, settings)

    def _live_state(self, now: float, settings: Settings) -> State:
        report = self.report
        mean_step = report.step_bucket_seconds / max(1, sum(report.step_buckets))
        usual_gap = 3 * (self.diagnosis.step_seconds or mean_step) + 2 * self._report_seconds + 1
        return self._progress.state(now, usual_gap, settings.stall_after, self._utilization)

    def _judge(self, settings: Settings) -> None:
        before = self.diagnosis.verdict
        if (present := self.diagnosis.judge(self.facts, settings.verdict_span)) is None:
            return
        verdict = self.diagnosis.verdict
        if verdict.cause != before.cause:
            place = f", at {clean(verdict.where)}" if verdict.where else ""
            log.info("%s: the cause is %s%s", self, verdict.cause, place)
        self.windows.planner.judged(present.timers.seconds / present.timers.steps, verdict.ledger)

    def _account(self, seconds: float) -> None:
        self._state_seconds[self.state] += seconds
        if self.state == "training":
            for part, share in (self.diagnosis.verdict.ledger or {"unknown": 1.0}).items():
                self._ledger_seconds[part] += share * seconds

    def snapshot(self, now: float) -> WorkloadStatus:
        report, diagnosis, windows = self.report, self.diagnosis, self.windows
        recent = diagnosis.recent.timers if diagnosis.recent else None
        has_peers = self.hello.world_size > 1 and bool(diagnosis.analyses)
        return WorkloadStatus(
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
            step_histogram=StepHistogram(
                protocol.STEP_BUCKETS, report.step_buckets, report.step_bucket_seconds
            ),
            step_seconds=diagnosis.step_seconds,
            micro_batches_per_second=recent.micro_batches / recent.seconds if recent else None,
            samples_per_second=recent.samples / recent.seconds if recent and recent.samples else None,
            throughput_ratio=diagnosis.regression.throughput_ratio,
            seconds_since_step=now - self._progress.stepped_at,
            between_steps_seconds=report.between_steps_seconds,
            timer_seconds={
                kind: report.timer_seconds[kind] for kind in protocol.TIMERS if kind in report.timer_seconds
            },
            sections={clean(name): totals for name, totals in report.sections.items()},
            alerts=self.hello.alerts,
            answering=self.ended_at is not None or self._progress.answering(now),
            stack=report.stack if self.state in ("stalled", "hung") else (),
            peer_group=report.facts.peer_group and clean(report.facts.peer_group, 16),
            collective_wait_ratio=diagnosis.verdict.ledger.get("communication", 0.0) if has_peers else None,
            verdict=diagnosis.verdict,
            ledger_seconds=dict(self._ledger_seconds),
            state_seconds=dict(self._state_seconds),
            allocator=report.allocator,
            memory=self._memory.outlook,
            usage=self.usage,
            on_device=self._on_device,
            windows=tuple(windows.latest),
            window_counts=dict(windows.counts),
            windows_off=windows.off,
            latest_analysis=diagnosis.analyses[-1] if diagnosis.analyses else None,
            latest_operator_analysis=diagnosis.with_shapes,
            overhead_seconds=report.always_on_seconds + report.window_seconds,
            budgeted_overhead_seconds=windows.budget.always_on_seconds + windows.planner.budgeted_seconds,
            slowdown_after_window=diagnosis.after_window.ratio,
        )
