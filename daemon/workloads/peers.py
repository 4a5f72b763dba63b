"""Compares the ranks that a run has on this node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from stepwatch.analysis.diagnose.hangs import Standing, find_hang
from stepwatch.analysis.diagnose.stragglers import find_stragglers
from stepwatch.analysis.fixes.ranks.comparison import Peer, keep_step
from stepwatch.daemon.messages import clean
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.workloads.workload import Workload

# Ranks open their windows together, but the traces are analysed one after another.
SLOWEST_ANALYSIS_SECONDS = 30.0


def compare_peers(workloads: Iterable[Workload], now: float, settings: Settings) -> None:
    runs = defaultdict[tuple[str, str], list[Workload]](list)
    for each in workloads:
        if each.hello.world_size > 1 and each.has_agent:
            runs[each.peer.tenant.key, each.member.run].append(each)
    for ranks in runs.values():
        _name_hang(ranks, now)
        # The last verdict stands through a stall, and to the run's end.
        if all(each.state in ("training", "working") for each in ranks) and not _awaits_windows(ranks, now):
            _name_stragglers(ranks, settings)


def _awaits_windows(ranks: Sequence[Workload], now: float) -> bool:
    """A rank whose window is still on its way would be left out, or after a slowdown seem to wait least."""
    latest = [each.diagnosis.analyses[-1] for each in ranks if each.diagnosis.analyses]
    if not latest or (len(latest) == len(ranks) and keep_step(*latest)):
        return False
    newest = max((window.closed_at for each in ranks for window in each.windows.latest), default=0.0)
    return now + ranks[0].epoch - newest < SLOWEST_ANALYSIS_SECONDS


def _name_stragglers(ranks: Sequence[Workload], settings: Settings) -> None:
    peers = [
        Peer(
            rank=each.hello.rank,
            stage=each.facts.peer_group,
            ledger=each.diagnosis.verdict.ledger,
            findings=(*each.verdict.findings, *each.diagnosis.verdict.findings),
            windows=tuple(each.diagnosis.analyses),
            world_size=each.hello.world_size,
        )
        for each in ranks
        if each.diagnosis.evidence and each.diagnosis.evidence.costs
    ]
    stragglers = find_stragglers(peers)
    for each in ranks:
        own = (found for found in stragglers if each.hello.rank in (found.rank, *found.peers))
        each.compared(next(own, stragglers[0] if stragglers else None), settings)


def _name_hang(ranks: Sequence[Workload], now: float) -> None:
    stuck = [each for each in ranks if each.state in ("stalled", "hung")]
    if stuck and stuck[0].hang and any(each.ended_at is not None for each in ranks):
        return  # the launcher ends the ranks one by one, which is not why they stood
    # A rank that has fallen silent may have joined since its last report.
    heard = [
        _standing(each, now) for each in ranks if stuck and (each.report.groups or not each.is_silent(now))
    ]
    hang = find_hang(heard, ranks[0].hello.world_size)
    for each in ranks:
        each.hang = hang


def _standing(workload: Workload, now: float) -> Standing:
    if workload.ended_at is not None:
        return Standing(workload.hello.rank, ())
    sites, report = workload.standing(now), workload.report
    where, progress = clean(sites[0].where) if sites else None, report.steps + report.micro_batches
    return Standing(workload.hello.rank, report.groups, where, workload.operation, progress)
