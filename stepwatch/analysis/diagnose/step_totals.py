"""The verdict for a trace whose kernel table was cut short. Its missing rows must not pass for idle time."""

from msgspec.structs import replace

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.diagnose.ledger import as_measured
from stepwatch.analysis.diagnose.verdict import reach_verdict
from stepwatch.analysis.measure.costs import divided
from stepwatch.analysis.timeline.model import StepTotals, Timeline
from stepwatch.records.analysis import Analysis, Cost, Costs, Part
from stepwatch.records.job import JobFacts


def judged_by_totals(analysis: Analysis, timeline: Timeline, totals: StepTotals) -> Analysis:
    busy, communicating = totals.computing + totals.communicating, totals.communicating + totals.overlapped
    lost: dict[Part, Cost] = {"communication": Cost(totals.communicating), "unknown": Cost(totals.free)}
    whole = Costs(on_cpu=False, seconds=busy + totals.free, compute_seconds=totals.computing, lost=lost)
    costs = divided(whole, totals.steps)
    evidence = Evidence(JobFacts(timeline.device_type), costs=costs)
    verdict = reach_verdict(as_measured(costs), evidence, list(timeline.notes))
    return replace(
        analysis,
        steps=totals.steps,
        step_seconds=costs.seconds,
        step_durations=(),
        busy_seconds=busy,
        idle_seconds=totals.free,
        communication_overlap_ratio=totals.overlapped / communicating if communicating else None,
        cause=verdict.cause,
        # The usual evidence counts the collectives, which the totals do not.
        findings=tuple(replace(each, evidence=f"By {totals.source}.") for each in verdict.findings),
        ledger=verdict.ledger,
        notes=verdict.notes,
        defect=None,
        costs=costs,
    )
