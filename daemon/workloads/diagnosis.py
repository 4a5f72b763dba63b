"""The speed and the verdict of a job's steady steps. A new optimiser gets a new one."""

from collections import deque

from stepwatch.analysis.diagnose.live import judge
from stepwatch.daemon.workloads.history import History, Stretch
from stepwatch.daemon.workloads.slowdowns import PostWindowSlowdown, Regression
from stepwatch.records.analysis import Analysis, Verdict
from stepwatch.records.job import DeviceCounters, JobFacts, Timers

WINDOWS_IN_VERDICT = 3


class StepDiagnosis:
    def __init__(self, origin: Timers | None) -> None:
        self.history = History(origin)
        self.regression = Regression()
        self.after_window = PostWindowSlowdown()
        self.verdict = Verdict()
        self.recent: Stretch | None = None
        self.analyses: deque[Analysis] = deque(maxlen=WINDOWS_IN_VERDICT)
        self.with_shapes: Analysis | None = None
        self.last_good: Analysis | None = None  # from before any present slowdown

    @property
    def step_seconds(self) -> float | None:
        return self.recent.timers.seconds / self.recent.timers.steps if self.recent else None

    def counters(self, seconds: float) -> DeviceCounters | None:
        stretch = self.history.last(seconds)
        return stretch.counters if stretch else None

    def add_window(self, analysis: Analysis) -> None:
        self.analyses.append(analysis)
        if analysis.flops is not None:
            self.with_shapes = analysis
        latest = self.history.last(0)
        runs_as_usual = not self.regression.slow and (latest is None or self.regression.is_usual(latest))
        if self.last_good is None or runs_as_usual:
            self.last_good = analysis

    def watch_speed(self, timed_seconds: float, span: float) -> bool:
        """True when a slowdown begins."""
        self.recent = self.history.last(span)
        self.after_window.update(self.history, timed_seconds)
        return self.regression.update(self.history, timed_seconds, span)

    def judge(self, facts: JobFacts, span: float) -> Stretch | None:
        """Gives the stretch that the new verdict rests on."""
        if (present := self.history.present(span)) is not None:
            self.verdict = judge(present.timers, present.counters, facts, self.analyses, self.verdict)
        return present
