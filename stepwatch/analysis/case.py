"""The evidence that one verdict rests on."""

from msgspec import Struct

from stepwatch.analysis.evidence import DeviceCounters, JobFacts, Site, Timer, Timers
from stepwatch.analysis.results import Cost, Costs
from stepwatch.analysis.timeline import TIMED_CAUSES


class Case(Struct, frozen=True):
    facts: JobFacts
    timers: Timers | None  # absent for a trace that the agent did not record
    counters: DeviceCounters | None
    costs: Costs | None

    @property
    def on_cpu(self) -> bool:
        return self.facts.device == "cpu"

    def cost(self, cause: str) -> Cost:
        return self.costs.lost.get(cause, Cost()) if self.costs else Cost()

    def timer(self, cause: str) -> Timer | None:
        return getattr(self.timers, cause) if self.timers and cause in TIMED_CAUSES else None

    def site(self, cause: str) -> Site | None:
        if (timer := self.timer(cause)) and timer.site:
            return timer.site
        mix = self.costs.mix if self.costs else None
        if mix and cause in ("precision", "memory_bound"):
            return mix.fp32_site if cause == "precision" else mix.streaming_site
        return self.cost(cause).site
