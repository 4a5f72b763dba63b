"""Finds the rank that the others wait for. All have the same step time, so it is the one that waits least."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from stepwatch.analysis import thresholds
from stepwatch.analysis.timeline.classify import kernel_class
from stepwatch.records.analysis import Analysis, Finding

_MODEL_CLASSES = ("matrix", "attention", "convolution")
_MODEL_OPERATORS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::convolution")


class Straggler(Struct, frozen=True):
    rank: int
    cause: str  # its own; `none` if it only computes more slowly
    where: str | None
    wait_ratio: float
    peers_wait_ratio: float  # their median
    peers: tuple[int, ...]


def find_stragglers(analyses: Sequence[Analysis]) -> list[Straggler]:
    """At most one among each set of ranks that do the same work."""
    ranked = [analysis for analysis in analyses if analysis.rank is not None and not analysis.defect]
    if len({analysis.rank for analysis in ranked}) < len(ranked):
        return []  # several windows of one rank, which need not be of the same steps
    groups: defaultdict[object, list[Analysis]] = defaultdict(list)
    for analysis in ranked:
        groups[_work_of(analysis)].append(analysis)
    return [found for group in groups.values() if (found := _slowest_of(group))]


def blame_stragglers(analysis: Analysis, stragglers: Sequence[Straggler]) -> Analysis:
    """Move the part of a rank's wait that a straggler causes from `communication` to `straggler`."""
    slow = next((straggler for straggler in stragglers if analysis.rank in straggler.peers), None)
    if slow is None or (lost := _wait(analysis) - slow.wait_ratio) < thresholds.STRAGGLER_LEAD:
        return analysis
    finding = Finding(
        cause="straggler",
        lost_ratio=lost,
        where=slow.where,
        evidence=f"This rank waits in collectives for {_wait(analysis):.0%} of the time, "
        f"and rank {slow.rank} for {slow.wait_ratio:.0%}.",
        advice=describe_straggler(slow),
        max_speedup=1 / (1 - lost) if lost < 1 else None,
    )
    others = [
        replace(other, lost_ratio=slow.wait_ratio, max_speedup=1 / (1 - slow.wait_ratio))
        if other.cause == "communication"
        else other
        for other in analysis.findings
        if other.cause != "communication" or slow.wait_ratio >= thresholds.FINDING_SHARE
    ]
    findings = tuple(sorted([finding, *others], key=lambda each: -each.lost_ratio))
    shares = analysis.ledger | {"communication": slow.wait_ratio, "straggler": lost}
    ledger = {name: share for name, share in sorted(shares.items(), key=lambda item: -item[1]) if share}
    return replace(analysis, cause=findings[0].cause, findings=findings, ledger=ledger)


def describe_straggler(straggler: Straggler) -> str:
    if straggler.cause in ("none", "unknown"):
        why = "its device takes longer over its share: check its clocks, and the size of its batches"
    else:
        why = f"it loses time to {straggler.cause}" + (f" at {straggler.where}" if straggler.where else "")
    return f"Rank {straggler.rank} holds its peers back, because {why}."


def _slowest_of(group: list[Analysis]) -> Straggler | None:
    slowest = min(group, key=_wait)
    peers = [other for other in group if other is not slowest and not _is_heavier_stage(slowest, other)]
    if not peers or (usual := median(map(_wait, peers))) - _wait(slowest) < thresholds.STRAGGLER_LEAD:
        return None
    own = next((finding for finding in slowest.findings if finding.cause != "communication"), None)
    return Straggler(
        rank=slowest.rank or 0,
        cause=own.cause if own else "none",
        where=own.where if own else None,
        wait_ratio=_wait(slowest),
        peers_wait_ratio=usual,
        peers=tuple(sorted(peer.rank or 0 for peer in peers)),
    )


def _wait(analysis: Analysis) -> float:
    return analysis.ledger.get("communication", 0.0)


def _work_of(analysis: Analysis) -> object:
    """The agent knows the rank's parameters. Any other trace has only its count of model kernels."""
    if analysis.costs and analysis.costs.peer_group:
        return analysis.costs.peer_group
    rows = [row for row in analysis.kernel_classes if row.name in _MODEL_CLASSES]
    rows = rows or [row for row in analysis.operators if row.name in _MODEL_OPERATORS]
    return frozenset((row.name, round(row.calls / (analysis.covered_steps or 1))) for row in rows)


def _is_heavier_stage(analysis: Analysis, other: Analysis) -> bool:
    """As many layers, but wider ones: other kernels, which take longer. A slow card runs the same ones."""
    if analysis.costs and analysis.costs.peer_group:
        return False
    own, theirs = _model_kernels(analysis), _model_kernels(other)
    longer = sum(own.values()) > thresholds.SAME_WORK_FACTOR * sum(theirs.values())
    return longer and own.keys() != theirs.keys()


def _model_kernels(analysis: Analysis) -> dict[str, float]:
    return {
        kernel.name: kernel.seconds / (analysis.covered_steps or 1)
        for kernel in analysis.kernels
        if kernel_class(kernel.name) in _MODEL_CLASSES
    }
