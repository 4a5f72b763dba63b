"""What lies behind the token: pages, traces and the API."""

import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from stepwatch.config.values import seconds_in
from stepwatch.daemon.store.windows import TRACE_SUFFIX, Store, StoredWindow
from stepwatch.exporters.pages import site
from stepwatch.exporters.status import status_document
from stepwatch.records.snapshot import Snapshot, WorkloadStatus

WINDOWS_ON_A_PAGE = 50
STORED_WORKLOADS_SHOWN = 100
_ID = r"[0-9]{1,18}"  # fits SQLite's integers

Query = dict[str, str]


class Reply(NamedTuple):
    body: bytes | BinaryIO  # whoever sends a file closes it
    content_type: str = "text/html; charset=utf-8"
    download_name: str = ""


class Rejected(Exception):
    """A request that gets one line of text in place of what it asked for."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Pages:
    def __init__(self, snapshot: Callable[[], Snapshot], store: Store) -> None:
        self._snapshot = snapshot
        self._store = store
        self._routes: dict[str, Callable[..., Reply]] = {
            "/": self._overview,
            "/workload": self._workload,
            "/stacks": self._stacks,
            f"/windows/({_ID})": self._window,
            f"/windows/({_ID})/trace": self._trace,
            "/api/v1/status": self._status,
            f"/api/v1/windows/({_ID})": self._window_document,
        }

    def view_for(self, path: str) -> Callable[[Query], Reply]:
        for pattern, view in self._routes.items():
            if match := re.fullmatch(pattern, path):
                return lambda query: view(query, *map(int, match.groups()))
        raise Rejected(HTTPStatus.NOT_FOUND, "Not found. Try /, /metrics or /healthz.")

    def _overview(self, query: Query) -> Reply:
        return _page(site.overview(self._snapshot(), self._store.workloads(STORED_WORKLOADS_SHOWN)))

    def _workload(self, query: Query) -> Reply:
        owner, name, before = (query.get(key) for key in ("owner", "name", "before"))
        if owner is None or name is None or not (before is None or re.fullmatch(_ID, before)):
            raise Rejected(
                HTTPStatus.BAD_REQUEST, "This page takes owner, name and, as a window's id, before."
            )
        ranks = self._ranks(query)
        stored = self._store.history(name, owner, WINDOWS_ON_A_PAGE + 1, int(before) if before else None)
        if not (ranks or stored):
            raise Rejected(HTTPStatus.NOT_FOUND, "No such workload is running or has stored windows.")
        windows = [_for_page(window) for window in stored[:WINDOWS_ON_A_PAGE]]
        return _page(
            site.workload(owner, name, ranks, windows, _view(query), has_older=len(stored) > len(windows))
        )

    def _ranks(self, query: Query) -> list[WorkloadStatus]:
        wanted = query.get("owner"), query.get("name")
        return [found for found in self._snapshot().workloads if (found.owner, found.name) == wanted]

    def _stacks(self, query: Query) -> Reply:
        ranks, view = self._ranks(query), _view(query)
        if not any(view.rank in (None, each.rank) for each in ranks):
            raise Rejected(HTTPStatus.NOT_FOUND, "No process with that owner, name and rank is running.")
        return Reply(
            site.folded_stacks(ranks, view).encode(), "text/plain; charset=utf-8", "lost-time.folded"
        )

    def _window(self, query: Query, window_id: int) -> Reply:
        window = self._stored(window_id)
        return _page(site.window(_for_page(window), self._store.picture(window)))

    def _trace(self, query: Query, window_id: int) -> Reply:
        gone = Rejected(HTTPStatus.NOT_FOUND, f"Window {window_id} has no trace, or it is no longer kept.")
        if (path := self._stored(window_id).trace) is None:
            raise gone
        try:
            file = Path(path).open("rb")  # noqa: SIM115 - closed once it is sent
        except FileNotFoundError:
            raise gone from None
        return Reply(file, "application/gzip", f"window{window_id}{TRACE_SUFFIX}")

    def _status(self, query: Query) -> Reply:
        return _json(status_document(self._snapshot(), with_processes=True))

    def _window_document(self, query: Query, window_id: int) -> Reply:
        return _json({"schema": 1, **msgspec.structs.asdict(_for_page(self._stored(window_id)))})

    def _stored(self, window_id: int) -> StoredWindow:
        if (window := self._store.get(window_id)) is None:
            raise Rejected(HTTPStatus.NOT_FOUND, f"There is no stored window {window_id}.")
        return window


def _view(query: Query) -> site.View:
    try:
        rank = int(query["rank"]) if query.get("rank") else None
        start, end = (
            seconds_in(query[key]) if query.get(key, "").strip() else None for key in ("from", "to")
        )
    except ValueError:
        message = (
            "rank takes a number. from and to take the time since the process started, such as 90s or 2h."
        )
        raise Rejected(HTTPStatus.BAD_REQUEST, message) from None
    if start is not None and end is not None and end <= start:
        raise Rejected(HTTPStatus.BAD_REQUEST, "to must be later than from.")
    return site.View(rank, start, end)


def _for_page(window: StoredWindow) -> site.Window:
    has_trace = window.trace is not None
    return site.Window(window.owner, window.workload, window.rank, window.summary, window.analysis, has_trace)


def _page(text: str) -> Reply:
    return Reply(text.encode())


def _json(document: object) -> Reply:
    return Reply(msgspec.json.encode(document), "application/json")
