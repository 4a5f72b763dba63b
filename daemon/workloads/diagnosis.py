"""The speed and the verdict of a job's steady steps. A new optimiser gets a new one."""

from collections import deque

from msgspec.structs import replace

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.diagnose.live import WINDOWS_POOLED, costs_of, judge, judge_costs, same_pace, trusted
from stepwatch.analysis.measure.costs import pace
from stepwatch.analysis.wall.ledger import step_shares
from stepwatch.daemon.workloads.history import History, Stretch
from stepwatch.daemon.workloads.slowdowns import PostWindowSlowdown, Regression
from stepwatch.records.analysis import Analysis, Verdict
from stepwatch.records.devices import Device
from stepwatch.records.job import DeviceCounters, JobFacts, Timers
from stepwatch.records.wall import Spent


class StepDiagnosis:
    def __init__(self, origin: Timers | None = None, steady_origin: Timers | None = None) -> None:
        self.history = History(origin)  # of all timed steps, for the speed
        self.steady = History(steady_origin)
        self.regression = Regression()
        self.after_window = PostWindowSlowdown()
        self.verdict = Verdict()
        self.evidence: Evidence | None = None  # that the verdict rests on
        self.shares: Spent = {}  # the verdict's, with their lines
        self.step_seconds: float | None = None
        self.recent: Stretch | None = None
        self.analyses: deque[Analysis] = deque(maxlen=WINDOWS_POOLED)
        self.with_shapes: Analysis | None = None
        self.last_good: Analysis | None = None  # from before any present slowdown

    def observe(self, device: Device) -> None:
        self.history.observe(device)
        self.steady.observe(device)

    def counters(self, seconds: float) -> DeviceCounters | None:
        stretch = self.steady.last(seconds)
        return stretch.counters if stretch else None

    def add_window(self, analysis: Analysis) -> None:
        self.analyses.append(analysis)
        has_stall = analysis.costs is not None and analysis.costs.has_stall
        flops = analysis.flops
        if flops is not None and (self.with_shapes is None or flops.per_step or not has_stall):
            self.with_shapes = analysis
        latest = self.history.last(0)
        runs_as_usual = not self.regression.slow and (latest is None or self.regression.is_usual(latest))
        if self.last_good is None or (runs_as_usual and not has_stall):
            self.last_good = analysis

    def watch_speed(self, timed_seconds: float, span: float) -> bool:
        """True when a slowdown begins."""
        self.recent = self.history.last(span)
        if steady := self.steady.last(span) or self.recent:
            self.step_seconds = steady.timers.seconds / steady.timers.steps
        self.after_window.update(self.history, timed_seconds)
        return self.regression.update(self.history, timed_seconds, span)

    def shares_during(self, timers: Timers) -> Spent | None:
        """Of steps whose pace is not the verdict's. That lags, and would misplace a slow spell."""
        if (usual := self.evidence) is None or usual.timers is None or pace(timers) is None:
            return None
        if same_pace(pace(timers), pace(usual.timers)):
            return None
        counters = replace(usual.counters, utilization=None)
        ledger = judge_costs(timers, counters, usual.facts, usual.costs).ledger
        return step_shares(ledger, replace(usual, timers=timers))

    def judge(self, facts: JobFacts, span: float) -> Stretch | None:
        """Gives the stretch that the new verdict rests on."""
        if (present := self.steady.present(span)) is not None:
            windows = list(self.analyses)
            if self.with_shapes is not None and not any(each is self.with_shapes for each in windows):
                windows.insert(0, self.with_shapes)
            self.verdict = judge(present.timers, present.counters, facts, windows, self.verdict)
            self.evidence, _ = trusted(present.timers, present.counters, facts, costs_of(windows, facts))
            self.shares = step_shares(self.verdict.ledger, self.evidence)
        return present
