"""The daemon's pages."""

from collections.abc import Sequence
from http import HTTPStatus
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from stepwatch.exporters.pages.flame import Span
from stepwatch.exporters.pages.html import render
from stepwatch.records.analysis import Analysis, Shares
from stepwatch.records.snapshot import Snapshot, StoredWorkload, WindowSummary, WorkloadStatus


class Window(Struct, frozen=True):
    """A stored window. These are also the fields that the API gives."""

    owner: str
    workload: str
    rank: int
    summary: WindowSummary
    analysis: Analysis | None
    has_trace: bool


class View(NamedTuple):
    """A rank, and seconds since its process started."""

    rank: int | None = None
    start: float | None = None
    end: float | None = None

    def shown(self, ranks: Sequence[WorkloadStatus]) -> WorkloadStatus:
        ordered = sorted(ranks, key=lambda process: process.rank)
        return next((each for each in ordered if each.rank == self.rank), max(ordered, key=_urgency))


def folded_stacks(ranks: Sequence[WorkloadStatus], view: View) -> str:
    return Span(view.shown(ranks).books, view.start, view.end).folded_text()


class _Job(NamedTuple):
    """The ranks of one workload on this node."""

    ranks: Sequence[WorkloadStatus]
    worst: WorkloadStatus
    ledger: Shares  # the mean of the ranks'


def overview(snapshot: Snapshot, stored: Sequence[StoredWorkload]) -> str:
    ranks: dict[tuple[str, str], list[WorkloadStatus]] = {}
    for process in snapshot.workloads:
        ranks.setdefault((process.owner, process.name), []).append(process)
    running = [process for process in snapshot.workloads if process.state != "ended"]
    return render(
        "overview.html",
        served=True,
        root="./",
        snapshot=snapshot,
        jobs=sorted(map(_job, ranks.values()), key=lambda job: _urgency(job.worst), reverse=True),
        ledger=_mean_ledger(running),
        past=[found for found in stored if (found.owner, found.name) not in ranks],
    )


def workload(
    owner: str,
    name: str,
    ranks: Sequence[WorkloadStatus],
    windows: Sequence[Window],
    view: View,
    *,
    has_older: bool,
) -> str:
    """`windows` has the latest first."""
    job = _job(ranks)._replace(worst=view.shown(ranks)) if ranks else None
    span = Span(job.worst.books if job else (), view.start, view.end)
    values = {"owner": owner, "name": name, "job": job, "windows": windows, "has_older": has_older}
    return render("workload.html", served=True, root="./", span=span, **values)


def window(stored: Window, picture: bytes | None) -> str:
    return render("window.html", served=True, root="../", window=stored, picture=picture)


def refusal(path: str, query: dict[str, str], status: HTTPStatus, message: str) -> str:
    root = "../" * (path.count("/") - 1) or "./"
    kept = {name: value for name, value in query.items() if name != "token"}
    return render("refusal.html", served=True, root=root, query=kept, status=status, message=message)


def _job(ranks: Sequence[WorkloadStatus]) -> _Job:
    ordered = sorted(ranks, key=lambda process: process.rank)
    return _Job(ordered, max(ordered, key=_urgency), _mean_ledger(ordered))


def _urgency(process: WorkloadStatus) -> tuple[bool, bool, float]:
    # Rounded, so that rows do not swap places at every update.
    lost = round(sum(finding.lost_ratio for finding in process.verdict.findings), 1)
    return process.state != "ended", process.state in ("stalled", "hung"), lost


def _mean_ledger(processes: Sequence[WorkloadStatus]) -> Shares:
    ledgers = [process.verdict.ledger for process in processes if process.verdict.ledger]
    parts = {part for ledger in ledgers for part in ledger}
    return {part: fmean(ledger.get(part, 0.0) for ledger in ledgers) for part in parts}
