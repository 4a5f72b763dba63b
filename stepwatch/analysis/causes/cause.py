"""What a cause must say of itself, and the evidence that it is given."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from stepwatch.analysis import thresholds, trainers
from stepwatch.analysis.timeline.intervals import Intervals
from stepwatch.analysis.timeline.model import Call, Timeline
from stepwatch.records.analysis import CauseName, ComputeMix, Cost, Costs, FixName, Remedy, Shares
from stepwatch.records.distributed import Straggler
from stepwatch.records.job import DeviceCounters, JobFacts, Site, Timer, Timers
from stepwatch.records.wall import Place, Spent, heaviest
from stepwatch.text import counted, duration, per_step

K = TypeVar("K")
REGISTERED: dict[CauseName, "Cause"] = {}


class Evidence(Struct, frozen=True):
    facts: JobFacts
    timers: Timers | None = None  # absent for a trace that the agent did not record
    counters: DeviceCounters = DeviceCounters()
    costs: Costs | None = None
    straggler: Straggler | None = None  # that this rank waits for
    waits: bool = False  # stack samples show the thread waiting at the blamed line
    seen: Spent = {}  # where stack samples put the idle time, as shares of all the time
    ledger: Shares = {}  # once it is known

    def share(self, wanted: Callable[[Place], object]) -> float:
        return sum(share for place, share in self.seen.items() if wanted(place))

    def heaviest(self, key: Callable[[Place], K | None]) -> K | None:
        return heaviest(self.seen, key)[0]

    def is_in_jax(self, cause: CauseName) -> bool:
        """By that cause's own samples, since one job may use both JAX and torch."""
        in_jax = self.share(lambda place: place.part == cause and place.stack and place.stack.in_jax)
        return in_jax > thresholds.MAIN_PART * self.share(lambda place: place.part == cause)

    def option(self, name: str, value: object = None) -> str:
        """In the words of the library that runs the loop."""
        return trainers.option(self.facts.trainer, name, value)

    @property
    def on_cpu(self) -> bool:
        return self.facts.device == "cpu"

    @property
    def mix(self) -> ComputeMix | None:
        return self.costs.mix if self.costs else None

    @property
    def remedies(self) -> dict[FixName, Remedy]:
        return self.costs.remedies if self.costs else {}

    def remedied_ratio(self, cause: CauseName) -> float:
        return min(1.0, sum(each.saving_ratio for each in self.remedies.values() if each.cause == cause))

    @property
    def micro_batches_a_step(self) -> float:
        return self.timers.micro_batches_a_step if self.timers else 1.0

    @property
    def each(self) -> str:
        return "a step" if self.costs and self.costs.has_steps else "in the trace"

    def cost(self, cause: CauseName) -> Cost:
        return self.costs.lost.get(cause, Cost()) if self.costs else Cost()

    def calls(self, cause: CauseName, noun: str) -> str:
        calls = self.cost(cause).calls * self.micro_batches_a_step
        if self.costs and self.costs.has_steps:
            return per_step(calls, noun)
        return f"{counted(calls, noun)} {self.each}"

    def idle_for(self, share: float) -> str:
        return f"{'No operator runs' if self.on_cpu else 'The device is idle'} for {share:.0%} of the time"


class Cause:
    name: CauseName
    meaning: str  # a few words for a legend
    colour: str
    advice: str
    frames = ""  # a pattern for `FILE:FUNCTION`. A stack with such a frame outside the user's code is its own
    keeps_device_busy = False

    def __init_subclass__(cls, name: CauseName | None = None) -> None:
        if name is not None:
            cls.name, REGISTERED[name] = name, cls()

    def describe(self, share: float, evidence: Evidence) -> str:
        """The evidence, in numbers."""
        raise NotImplementedError

    def advise(self, evidence: Evidence) -> str:
        return self.advice

    def threshold(self, evidence: Evidence) -> float:
        """The share from which it is a finding."""
        return thresholds.FINDING_SHARE

    def site(self, evidence: Evidence) -> Site | None:
        return evidence.cost(self.name).site

    def kernel(self, evidence: Evidence) -> str | None:
        """One that is worth a closer look."""
        return None

    def remaining(self, ledger: Shares, evidence: Evidence) -> float:
        """The least of the time that could be left once this cause is fixed."""
        return 1 - ledger[self.name] * evidence.cost(self.name).recoverable_ratio


class TimedCause(Cause):
    """One of the agent's always-on timers measures it."""

    activity: str

    def _timer(self, evidence: Evidence) -> Timer:
        return getattr(evidence.timers, self.name, Timer())

    def site(self, evidence: Evidence) -> Site | None:
        return self._timer(evidence).site or super().site(evidence)

    def describe(self, share: float, evidence: Evidence) -> str:
        timer, cost = self._timer(evidence), evidence.cost(self.name)
        if evidence.timers:
            pauses = f"{counted(timer.calls, 'pause')} in {counted(evidence.timers.steps, 'step')}"
            mean = timer.seconds / (timer.calls or 1)
        else:
            pauses = evidence.calls(self.name, "pause")
            mean = (cost.seconds + cost.hidden_seconds) / (cost.calls or 1)
        lost = f"{self.activity} holds up training for {share:.0%} of the time"
        return f"{lost}: {pauses}, of {duration(mean)} on average."

    def remaining(self, ledger: Shares, evidence: Evidence) -> float:
        """The host is slow for a while after a pause, so some of its other gaps may go too."""
        gaps = ledger.get("launch", 0.0) + ledger.get("host_code", 0.0)
        aftermath = min(gaps, thresholds.PAUSE_AFTERMATH * ledger[self.name])
        return super().remaining(ledger, evidence) - aftermath


class HostCause(Cause):
    """A trace shows it on the host. It gets the idle time in those stretches that no timer explains."""

    def host_time(self, timeline: Timeline, calls: list[Call]) -> Intervals:
        """`calls` are those into the runtime, by the threads that feed the device."""
        raise NotImplementedError

    def origin(self, calls: list[Call]) -> Intervals:
        """Where its line is looked for first, if the idle time is only a consequence."""
        return []


class Inefficiency(Cause):
    """A busy device wastes it. It is an estimate, which is taken out of the useful time."""

    keeps_device_busy = True

    def wasted_ratio(self, evidence: Evidence) -> float:
        raise NotImplementedError

    def threshold(self, evidence: Evidence) -> float:
        return thresholds.INEFFICIENCY_FINDING_SHARE
