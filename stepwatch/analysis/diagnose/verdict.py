"""From a ledger to findings and one cause."""

from collections.abc import Collection

from msgspec.structs import replace

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes import CAUSES, INEFFICIENCIES
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.fixes import FIXES, fix_for
from stepwatch.analysis.fixes.host.starvation import starved_ratio
from stepwatch.analysis.vendors import for_vendor
from stepwatch.records.analysis import CauseName, Finding, Judgement, Part, Shares, Verdict
from stepwatch.records.job import Site

_ROUNDING_ERROR = 1e-12


def reach_verdict(
    shares: Shares, evidence: Evidence, notes: list[str], previous: Verdict | None = None
) -> Verdict:
    ledger = ranked((_with_starvation if evidence.on_cpu else _with_inefficiencies)(shares, evidence))
    findings = tuple(
        finding_of(cause, ledger, evidence) for cause in found_causes(ledger, evidence, previous)
    )
    doubtful = ledger.get("unknown", 0.0)
    if _profiler_may_explain(ledger, evidence):
        doubtful += ledger["launch"]
        notes = [
            *notes,
            f"{ledger['launch']:.0%} of the time is in short gaps between kernels. The profiler itself "
            "widens those, and this trace has no unprofiled step time to correct them by.",
        ]
    return Verdict(main_cause(findings, doubtful, previous), findings, ledger, tuple(notes))


def ranked(shares: Shares) -> Shares:
    ordered = sorted(shares.items(), key=lambda item: (-item[1], item[0]))
    return {name: share for name, share in ordered if share > _ROUNDING_ERROR}


def no_verdict(*notes: str) -> Verdict:
    return Verdict("unknown", (), {"unknown": 1.0}, notes)


def _with_starvation(shares: Shares, evidence: Evidence) -> Shares:
    lost = shares.get("useful", 0.0) * starved_ratio(evidence.facts)
    return {
        **shares,
        "useful": shares.get("useful", 0.0) - lost,
        "host_code": shares.get("host_code", 0.0) + lost,
    }


def _with_inefficiencies(shares: Shares, evidence: Evidence) -> Shares:
    """A low clock slows all kernels, so the other estimates are of what it leaves."""
    evidence = replace(evidence, ledger=shares)
    ratios = {name: cause.wasted_ratio(evidence) for name, cause in INEFFICIENCIES.items()}
    shares = {**shares, "throttled": shares.get("useful", 0.0) * ratios.pop("throttled")}
    shares["useful"] = at_full_clock = shares.get("useful", 0.0) - shares["throttled"]
    for name, ratio in ratios.items():
        shares[name] = min(shares["useful"], at_full_clock * ratio)
        shares["useful"] -= shares[name]
    return shares


def found_causes(
    ledger: Shares, evidence: Evidence, previous: Verdict | None, certain: Collection[Part] = ()
) -> list[CauseName]:
    """`certain` are findings whatever their own thresholds."""
    standing = {finding.cause for finding in previous.findings} if previous else set()

    def eased(cause: CauseName) -> float:
        return thresholds.KEEP_FINDING_FACTOR if cause in standing else 1.0

    lost = [part for part in ledger if part != "useful" and part != "unknown" and part != "no_demand"]
    for fix in FIXES.values():
        if (cause := next((each for each in lost if each in fix.causes), None)) is not None:
            proven = min(fix.proven_ratio(evidence), sum(ledger.get(each, 0.0) for each in fix.causes))
            certain = {*certain, cause} if proven >= thresholds.FINDING_SHARE * eased(cause) else certain
    found = [
        cause
        for cause in lost
        if cause in certain or ledger[cause] >= CAUSES[cause].threshold(evidence) * eased(cause)
    ]
    if found:
        # A smaller loss is not named the cause while more time goes to launching.
        return ["launch", *found] if lost[0] == "launch" != found[0] and not evidence.on_cpu else found
    small = [cause for cause in lost if CAUSES[cause].threshold(evidence) == thresholds.FINDING_SHARE]
    scattered = sum(ledger[cause] for cause in small)
    return small[:1] if small and scattered >= thresholds.SCATTERED_LOSS_SHARE * eased(small[0]) else []


def _profiler_may_explain(ledger: Shares, evidence: Evidence) -> bool:
    return (
        evidence.timers is None
        and not evidence.on_cpu
        and ledger.get("launch", 0.0) >= thresholds.UNKNOWN_SHARE
    )


def main_cause(
    findings: tuple[Finding, ...],
    doubtful: float,
    previous: Verdict | None,
    limit: float = thresholds.UNKNOWN_SHARE,
) -> Judgement:
    last = previous.cause if previous else None
    if findings:
        rivals = findings[0].lost_ratio / thresholds.OVERTAKE_FACTOR
        stays = any(finding.cause == last and finding.lost_ratio >= rivals for finding in findings)
        return last if last and stays else findings[0].cause
    limit *= thresholds.OVERTAKE_FACTOR if last == "none" else 1.0
    return "unknown" if doubtful >= limit else "none"


def finding_of(
    name: CauseName, ledger: Shares, evidence: Evidence, description: str = "", site: Site | None = None
) -> Finding:
    cause, evidence = CAUSES[name], replace(evidence, ledger=ledger)
    site, description = site or cause.site(evidence), description or cause.describe(ledger[name], evidence)
    advice, remaining, saving = cause.advise(evidence), cause.remaining(ledger, evidence), None
    if (fix := fix_for(name, evidence)) is not None:
        site = fix.site(evidence) or site
        if not fix.has_line:
            site, description = None, f"{ledger[name]:.0%} of the time is lost."
        description = f"{description} {fix.describe(evidence)}".strip()
        advice, saving = fix.advise(evidence), fix.saving(name, evidence)
        # A fix can also remove what was counted under other causes.
        remaining = min(remaining, 1 - (saving or 0.0))
    if fix is None or cause.kernel(evidence):
        advice = for_vendor(advice, name, evidence.facts, cause.kernel(evidence))
    return Finding(
        cause=name,
        lost_ratio=ledger[name],
        where=site.where if site else None,
        evidence=description,
        advice=advice,
        site=site,
        max_speedup=_speedup(remaining),
        fix=fix.name if fix else None,
        predicted_speedup=_speedup(1 - saving) if saving else None,
    )


def _speedup(remaining: float) -> float | None:
    return 1 / remaining if remaining >= thresholds.LEAST_LEFT_FOR_A_GAIN else None
