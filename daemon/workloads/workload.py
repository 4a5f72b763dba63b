"""One process of a job: what it last said, its state, and the parts that judge it and steer its windows."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from stepwatch import protocol
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.diagnose.hangs import operation_in
from stepwatch.analysis.diagnose.live import busy_on_paper
from stepwatch.analysis.fixes.host.starvation import starved_ratio
from stepwatch.analysis.wall.activity import Activity
from stepwatch.analysis.wall.join import Setting, awaits_requests
from stepwatch.analysis.wall.stacks import own_sites
from stepwatch.analysis.wall.straggling import charged
from stepwatch.daemon.devices.vendors import job_device_of
from stepwatch.daemon.host.tenants import Peer
from stepwatch.daemon.messages import Hello, Part, Report, WindowClosed, clean
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.store.suspensions import Suspect, Suspensions
from stepwatch.daemon.windows.controller import Answer, WindowController
from stepwatch.daemon.windows.crashes import dying_status
from stepwatch.daemon.workloads.bookkeeper import Bookkeeper, Entry
from stepwatch.daemon.workloads.diagnosis import StepDiagnosis
from stepwatch.daemon.workloads.ending import End, LastStall, end_of
from stepwatch.daemon.workloads.memory_trend import MemoryTrend
from stepwatch.daemon.workloads.state import Progress
from stepwatch.daemon.workloads.status import status_of
from stepwatch.records.analysis import Analysis, Verdict
from stepwatch.records.devices import Device, DeviceProcess, ProcessUsage
from stepwatch.records.distributed import Hang, Straggler
from stepwatch.records.job import DeviceCounters, JobFacts, Site, Timers
from stepwatch.records.ranks import Member
from stepwatch.records.runs import Kind
from stepwatch.records.snapshot import State, WindowSummary, WorkloadStatus
from stepwatch.records.wall import Sample, Spent

log = logging.getLogger("stepwatch")

# A report costs the job far more than a step's timers, so only a young job reports often.
YOUNG_SECONDS = 30.0
SAMPLES_A_YOUNG_REPORT, SAMPLES_A_REPORT, LONGEST_REPORT_SECONDS = 2, 5, 10.0
GAPS_RECUR_SECONDS = 1800.0


def _is_disturbed(before: Report, after: Report) -> bool:
    """Whether the device did anything between two reports but run timed steps with no profiler."""
    return (
        after.window_open
        or after.window_seconds != before.window_seconds
        or after.between_steps_seconds != before.between_steps_seconds
        or after.steps - before.steps != after.timed.steps - before.timed.steps
    )


def _has_gaps(report: Report) -> bool:
    if (wall := report.wall) is None:
        return False
    return sum(end - start for start, end, _ in wall.steady) < 0.99 * (wall.settled - wall.since)


class Workload:
    def __init__(
        self,
        member: Member,
        hello: Hello,
        peer: Peer,
        send: Callable[[protocol.Message], None] | None,  # None if it has no agent
        now: float,
        epoch: float,  # the Unix time at which `now` was 0
        suspensions: Suspensions,
    ) -> None:
        self.member, self.hello, self.peer, self.epoch = member, hello, peer, epoch
        self.name, self.owner = member.name, member.owner
        self.scheduler = hello.scheduler
        self.report = Report()
        self.state: State = "starting"
        self.ended_at: float | None = None
        self.end_state = End()
        self.parts: dict[int, Part] = {}  # by number, until its run's record takes them
        self.usage: ProcessUsage | None = None
        self.device: Device | None = None
        self.diagnosis = StepDiagnosis()
        self.straggler: Straggler | None = None  # this and the next are of its run's ranks on this node
        self.hang: Hang | None = None
        self.books = Bookkeeper(now)
        self.has_agent = send is not None
        send = send or (lambda message: None)
        self.serves = False  # it listens on a port
        self.is_being_sampled = False  # from outside
        key = Suspect(
            self.owner,
            peer.tenant.uid,
            clean(hello.name),
            hello.program or "",
            member.token,
            member.started_at,
        )
        self.windows = WindowController(str(self), hello, peer.pid, send, now, suspensions, key)

        self._send = send
        self._report_seconds = 0.0
        self.progress = Progress(now)
        self._connected_at = self._ticked_at = self._gap_at = now
        self._heard = self._needs_verdict = self._trains = False
        self.state_seconds: defaultdict[str, float] = defaultdict(float)
        self.on_device: DeviceProcess | None = None
        self._setting = Setting("other")
        self.memory = MemoryTrend()
        self._stall = LastStall()
        self._own_utilization: float | None = None

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    def __str__(self) -> str:
        return f"workload {self.full_name} rank {self.hello.rank}"

    @property
    def kind(self) -> Kind:
        trains = self.report.facts.trains or self._trains
        return "notebook" if self.hello.notebook else "training" if trains else "inference"

    @property
    def still_since(self) -> float:
        return self.progress.moved_at

    def unix_time(self, agents_moment: float) -> float:
        return agents_moment + self.books.offset + self.epoch

    @property
    def facts(self) -> JobFacts:
        facts = self.report.facts
        device = facts.device if facts.device_known else job_device_of(self.device)
        idle_cores, host = (self.usage.idle_cores, self.usage.load) if self.usage else (None, None)
        facts = replace(facts, trainer=self.books.trainer, exchange_ratio=self.books.clock.exchange_ratio)
        return replace(facts, device=device, idle_cores=idle_cores, host=host)

    @property
    def verdict(self) -> Verdict:
        return self.books.clock.verdict

    @property
    def evidence(self) -> Evidence:
        evidence = self.diagnosis.evidence or Evidence(self.facts)
        return replace(evidence, facts=self.facts, straggler=self.straggler)

    @property
    def step_shares(self) -> Spent:
        return self._charged(self.diagnosis.shares)

    def _shares_during(self, timers: Timers) -> Spent | None:
        shares = self.diagnosis.shares_during(timers)
        return shares and self._charged(shares)

    def _charged(self, shares: Spent) -> Spent:
        straggler = self.straggler
        return charged(shares, straggler) if straggler and self.hello.rank in straggler.peers else shares

    @property
    def may_serve(self) -> bool:
        """Whether it would pass for a server, if it listened. The ranks of a job listen for each other."""
        is_alone = not (self.serves or self._setting.trains) and self.hello.world_size == 1
        return is_alone and any(sample.stack.in_wait for sample in self.books.latest)

    def needs_detail(self, now: float) -> bool:
        """Whether its stack samples must be placed finely. Windows explain a loop that only steps."""
        if self.is_silent(now) or self.ended_at is not None:
            return self.is_being_sampled
        evidence = self.diagnosis.evidence
        return now - self._gap_at < GAPS_RECUR_SECONDS or not (evidence and evidence.costs)

    def is_silent(self, now: float) -> bool:
        """Whether only a look from outside can tell what it does."""
        return self.ended_at is None and not (self.has_agent and self.progress.answering(now))

    @property
    def utilization(self) -> float | None:
        return self.device.utilization if self.device and self.device.kind != "cpu" else None

    # What the agent says

    def reported(self, report: Report, now: float, settings: Settings) -> None:
        if not self._heard:
            self._heard = True
            # A job that is still young has no past that would mislead.
            is_young = report.timed.seconds < settings.verdict_span
            self.diagnosis = StepDiagnosis(Timers(), Timers()) if is_young else StepDiagnosis()
        elif report.baseline != self.report.baseline:
            log.info("%s has a new optimiser, and a new baseline", self)
            self.diagnosis = StepDiagnosis(report.timed, self._steady_timers(report))
            self.windows.planner.job_changed()
        if _is_disturbed(self.report, report):
            self.diagnosis.history.disturbed()
            self.diagnosis.steady.disturbed()
        if report.window_seconds != self.report.window_seconds:
            self.windows.is_announced = False  # from here on the reports tell
        if _has_gaps(report):
            self._gap_at = now
            self.diagnosis.steady.disturbed()
        self._needs_verdict |= report.timed.steps != self.report.timed.steps
        self.books.reported(self.report, report, now)
        self.report = replace(report, wall=None)
        if len(self.parts) < 4 * protocol.MAX_PARTS:
            self.parts |= {part.number: part for part in report.milestones.parts}
        self.progress.update(report, now, self._report_seconds)
        self.diagnosis.history.add(report.timed)
        self.windows.budget.reported(report.always_on_seconds, self.utilization)
        if report.allocator is not None:
            capacity = self.device.memory_total_bytes if self.device else None
            self.memory.add(report.allocator, now, self._report_seconds, capacity)

    def _steady_timers(self, report: Report) -> Timers:
        if report.steady is None:
            return report.timed
        return replace(report.steady, seconds=report.steady.seconds + self.books.steps_work_in_gaps)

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
            self._judge_steps(settings)
            self._judge_wall(settings)  # at once, so that no answer lists a window that its verdict lacks

    def end(self, now: float, *, hung_up: bool = False, goes_on: bool = False) -> None:
        """`goes_on` is for a process that only loses its daemon, or has connected anew."""
        if self.ended_at is None:
            self.ended_at = now
            self.books.add(Entry(now))
            self.windows.end()
            if self.report.exit is not None or not goes_on:
                self.member.ended_at = now + self.epoch
                self.exited(dying_status(self.peer.pid), hung_up=hung_up)

    def exited(self, status: int | None, *, hung_up: bool = False) -> None:
        vanished = hung_up and not (self.report.leaving or self.report.exit)
        self.end_state = end_of(self.report.exit, status, self._stall.present, vanished=vanished)
        if self.hello.pooled and self.end_state.error is None:
            self.end_state = End("unknown")
        elif self.end_state.ending == "killed":
            self.end_state = self.end_state._replace(error=self._stall.recent)
        self.member.ending, self.member.error = self.end_state.ending, self.end_state.error
        self.member.said_goodbye = self.report.exit is not None

    # What is seen from outside

    def watch_from_outside(
        self, device_uuid: str, started_at: float, seen_since: float, *, is_startup: bool
    ) -> None:
        self.books.begin(started_at, seen_since, is_startup=is_startup)
        rank, world_size = self.hello.rank, self.hello.world_size
        facts = JobFacts(rank=rank, world_size=world_size, device_known=False, trains=False)
        self.report = Report(facts=facts, device_uuid=device_uuid, obstacle="no_agent")
        self.progress.update(self.report, self._connected_at, math.inf)

    def sampled(self, samples: Sequence[Sample], now: float) -> None:
        self.books.add(Entry(now, samples))
        if not self.has_agent and any(sample.stack.trains for sample in samples):
            self._trains = True

    # Each sampling interval

    def observe(
        self,
        device: Device | None,
        on_device: DeviceProcess | None,
        activity: Activity | None,
        *,
        shared: bool,
    ) -> None:
        self.device, self.on_device, facts = device, on_device, self.report.facts
        if device and device.kind != "cpu" and not shared and self.state == "training":
            self.diagnosis.observe(device)
        # On a card that is time-sliced, a neighbour's work is no progress of this process.
        own = on_device.utilization if shared and on_device else None
        self._own_utilization = self.utilization if own is None else own
        counters = DeviceCounters(self.utilization, sm_active=device.sm_active if device else None)
        proves_work = not (shared or self.state == "hung" or busy_on_paper(counters))
        self._setting = Setting(
            "other",
            activity,
            on_cpu=self.facts.device == "cpu",
            trains=facts.trains or self._trains,
            awaits_device=self.device is None and not facts.device_known,
            expects_steps=facts.trains,
            has_peers=self.hello.world_size > 1,
            serves=self.serves,
            busy_part="useful" if proves_work else "unknown",
            starved=starved_ratio(self.facts),
        )

    def advance(self, now: float, settings: Settings, device_share: float) -> None:
        is_unheard = self.is_silent(now) or (
            self.report.steady is None and self._live_state(now, settings) != "training"
        )
        is_due = now - self.books.until >= self._report_seconds and self.ended_at is None
        # An agent's first report opens the books anew, and a counter must never fall.
        if is_unheard and is_due and not self.is_being_sampled and (self._heard or not self.has_agent):
            self.books.add(Entry(now))
        if self._needs_verdict and not self.diagnosis.shares:
            self._judge_steps(settings)
        has_news = self.books.settle(self._setting, self.step_shares, device_share, self._shares_during)
        if self._needs_verdict:
            self._needs_verdict, has_news = False, True
            self._judge_steps(settings)
            if self.diagnosis.watch_speed(self.report.timed.seconds, settings.verdict_span):
                log.info("%s has slowed down", self)
                self.windows.planner.triggered = True
            self.windows.note_slowdown(self.diagnosis.after_window.stays_slow)
        if has_news:
            self._judge_wall(settings)
        self.progress.watch(self.books.latest, self._own_utilization, now)
        if self.state != "ended":
            self.state_seconds[self.state] += (now - self._ticked_at) * device_share
        self._ticked_at = now
        state = "ended" if self.ended_at is not None else self._live_state(now, settings)
        if state != self.state:
            log.info("%s is %s", self, "between steps" if state == "working" else state)
            self.state = state
        self._stall.watch(state, self.standing(now), now)

    def compared(self, straggler: Straggler | None, settings: Settings) -> None:
        if straggler != self.straggler:
            self.straggler = straggler
            self._judge_wall(settings)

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
        latest = self.books.latest
        return self.progress.state(
            now,
            usual_gap,
            settings.stall_after,
            self._own_utilization,
            is_starting=self.books.clock.running_since is None,
            awaits_requests=bool(latest) and all(awaits_requests(each, self._setting) for each in latest),
        )

    def _judge_steps(self, settings: Settings) -> None:
        self.diagnosis.steady.add(self._steady_timers(self.report))
        if (present := self.diagnosis.judge(self.facts, settings.verdict_span)) is not None:
            step_seconds = present.timers.seconds / present.timers.steps
            self.windows.planner.judged(step_seconds, self.diagnosis.verdict.ledger)

    def _judge_wall(self, settings: Settings) -> None:
        before, evidence, span = self.verdict.cause, self.evidence, settings.verdict_span
        if self.report.steady is None and evidence.timers:  # no stack sample would explain another stretch
            span = max(span, evidence.timers.seconds)
        self.books.clock.judge(self.step_shares, evidence, self.diagnosis.verdict.notes, span)
        if self.verdict.cause != before:
            place = f", at {clean(self.verdict.where)}" if self.verdict.where else ""
            log.info("%s: the cause is %s%s", self, self.verdict.cause, place)

    @property
    def operation(self) -> str | None:
        name = operation_in(self.books.latest[-1].stack.frames) if self.books.latest else None
        return name and clean(name)

    def standing(self, now: float) -> tuple[Site, ...]:
        latest = self.books.latest[-1] if self.books.latest and self.is_silent(now) else None
        if latest and (not self.has_agent or latest.at > self.progress.heard_at):
            return own_sites(latest.stack)
        return self.report.stack

    def snapshot(self, now: float) -> WorkloadStatus:
        return status_of(self, now)
