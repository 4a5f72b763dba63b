"""The device has lowered its clock."""

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes.cause import Evidence, Inefficiency

_FAULTS = frozenset({"thermal", "hardware_slowdown", "power_brake"})


class Throttled(Inefficiency, name="throttled"):
    meaning = "a lowered clock"
    colour = "#a83a52"
    advice = "Check this device's power limit and clock settings."

    def wasted_ratio(self, evidence: Evidence) -> float:
        clock, reasons = evidence.counters.clock_ratio, evidence.counters.throttle_reasons
        limit = thresholds.POLICY_CLOCK_RATIO if _FAULTS.isdisjoint(reasons) else thresholds.FAULT_CLOCK_RATIO
        return 1 - clock if reasons and clock and clock < limit else 0.0

    def describe(self, share: float, evidence: Evidence) -> str:
        reasons = ", ".join(evidence.counters.throttle_reasons)
        return f"The clock runs at {evidence.counters.clock_ratio or 0:.0%} of its maximum ({reasons})."

    def advise(self, evidence: Evidence) -> str:
        if _FAULTS.isdisjoint(evidence.counters.throttle_reasons):
            return self.advice
        return "Check this device's cooling and power supply, and move the job if it persists."

    def threshold(self, evidence: Evidence) -> float:
        return thresholds.FINDING_SHARE
