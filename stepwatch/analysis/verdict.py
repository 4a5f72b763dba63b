"""From a ledger to findings and one cause."""

from stepwatch.analysis import thresholds
from stepwatch.analysis.advice import advise
from stepwatch.analysis.case import Case
from stepwatch.analysis.describe import describe
from stepwatch.analysis.efficiency import with_inefficiency
from stepwatch.analysis.ledger import Shares
from stepwatch.analysis.results import LOST_CAUSES, Finding, Verdict

_ROUNDING_ERROR = 1e-12
_ESTIMATED_CAUSES = ("precision", "memory_bound")


def reach_verdict(shares: Shares, case: Case, notes: list[str], previous: Verdict | None = None) -> Verdict:
    if not case.on_cpu:
        shares = with_inefficiency(shares, case.costs.mix if case.costs else None, case.counters)
    ranked = sorted(shares.items(), key=lambda item: (-item[1], item[0]))
    ledger = {name: share for name, share in ranked if share > _ROUNDING_ERROR}
    findings = tuple(_finding(cause, ledger, case) for cause in _found_causes(ledger, case, previous))
    doubtful = ledger.get("unknown", 0.0)
    if _profiler_may_explain(ledger, case):
        doubtful += ledger["launch"]
        notes = [
            *notes,
            f"{ledger['launch']:.0%} of the time is in short gaps between kernels. The profiler itself "
            "widens those, and this trace has no unprofiled step time to correct them by.",
        ]
    return Verdict(_cause(findings, doubtful, previous), findings, ledger, tuple(notes))


def no_verdict(*notes: str) -> Verdict:
    return Verdict("unknown", (), {"unknown": 1.0}, notes)


def _found_causes(ledger: Shares, case: Case, previous: Verdict | None) -> list[str]:
    standing = {finding.cause for finding in previous.findings} if previous else set()

    def eased(cause: str) -> float:
        return thresholds.KEEP_FINDING_FACTOR if cause in standing else 1.0

    lost = [cause for cause in ledger if cause in LOST_CAUSES]
    found = [cause for cause in lost if ledger[cause] >= _threshold(cause, case) * eased(cause)]
    if found:
        # A smaller loss is not named the cause while more time goes to launching.
        return ["launch", *found] if lost[0] == "launch" != found[0] and not case.on_cpu else found
    small = [cause for cause in lost if _threshold(cause, case) == thresholds.FINDING_SHARE]
    scattered = sum(ledger[cause] for cause in small)
    return small[:1] if small and scattered >= thresholds.SCATTERED_LOSS_SHARE * eased(small[0]) else []


def _threshold(cause: str, case: Case) -> float:
    if cause in _ESTIMATED_CAUSES:
        return thresholds.INEFFICIENCY_FINDING_SHARE
    if case.on_cpu and cause == "host_code":
        return thresholds.CPU_HOST_CODE_FINDING_SHARE
    if case.on_cpu and cause == "launch":
        return thresholds.CPU_LAUNCH_FINDING_SHARE
    if cause == "launch" and case.timers is None:
        return thresholds.UNCORRECTED_LAUNCH_FINDING_SHARE
    return thresholds.FINDING_SHARE


def _profiler_may_explain(ledger: Shares, case: Case) -> bool:
    return case.timers is None and not case.on_cpu and ledger.get("launch", 0.0) >= thresholds.UNKNOWN_SHARE


def _cause(findings: tuple[Finding, ...], doubtful: float, previous: Verdict | None) -> str:
    last = previous.cause if previous else None
    if findings:
        rivals = findings[0].lost_ratio / thresholds.OVERTAKE_FACTOR
        stays = any(finding.cause == last and finding.lost_ratio >= rivals for finding in findings)
        return last if last and stays else findings[0].cause
    limit = thresholds.UNKNOWN_SHARE * (thresholds.OVERTAKE_FACTOR if last == "none" else 1.0)
    return "unknown" if doubtful >= limit else "none"


def _remaining_without(cause: str, ledger: Shares, case: Case) -> float:
    """The least of the step time that could be left once this cause is fixed."""
    if cause != "precision":
        return 1 - ledger[cause] * case.cost(cause).recoverable_ratio
    # The ledger counts what TF32 would save. 16 bits are faster still, and halve all other traffic too.
    matrix = ledger[cause] / thresholds.TENSOR_CORE_SAVING
    other = max(0.0, ledger.get("useful", 0.0) + ledger.get("memory_bound", 0.0) + ledger[cause] - matrix)
    return 1 - matrix * (1 - 1 / thresholds.MOST_TENSOR_CORE_SPEEDUP) - other / 2


def _finding(cause: str, ledger: Shares, case: Case) -> Finding:
    share = ledger[cause]
    site = case.site(cause)
    file_name = site.file.replace("\\", "/").rpartition("/")[2] if site else None
    remaining = _remaining_without(cause, ledger, case)
    return Finding(
        cause=cause,
        lost_ratio=share,
        where=f"{file_name}:{site.line}" if site else None,
        evidence=describe(cause, share, case),
        advice=advise(cause, case),
        site=site,
        max_speedup=1 / remaining if remaining > _ROUNDING_ERROR else None,
    )
