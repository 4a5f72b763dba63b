"""What lies behind the token: pages, traces and the API. Imported, with Jinja2, when first asked for."""

import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, urlencode

import msgspec

from stepwatch.daemon.store import TRACE_SUFFIX, Store, StoredWindow
from stepwatch.daemon.web_http import Rejected, Reply, Request
from stepwatch.daemon.web_token import Token
from stepwatch.exporters.pages import site
from stepwatch.exporters.pages.html import content_security_policy
from stepwatch.exporters.status import status_document
from stepwatch.model import Snapshot

WINDOWS_ON_A_PAGE = 50
STORED_WORKLOADS_SHOWN = 100
_ID = r"[0-9]{1,18}"  # fits SQLite's integers
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="stepwatch"'}


class Pages:
    def __init__(self, token: Token, snapshot: Callable[[], Snapshot], store: Store) -> None:
        self._token = token
        self._snapshot = snapshot
        self._store = store
        self._routes: dict[str, Callable[..., Reply]] = {
            "/": self._overview,
            "/workload": self._workload,
            f"/windows/({_ID})": self._window,
            f"/windows/({_ID})/trace": self._trace,
            "/api/v1/status": self._status,
            f"/api/v1/windows/({_ID})": self._window_document,
        }

    def answer(self, request: Request) -> Reply:
        try:
            reply = self._route(request)
        except Rejected as rejection:
            reply = rejection.reply
            if "text/html" in request.headers.get("accept", ""):
                page = site.refusal(request.path, request.query, reply.status, str(rejection))
                reply = _page(page, reply.status).with_headers(reply.headers)
        return reply.with_headers(
            {
                "Content-Security-Policy": content_security_policy(served=True),
                "Cache-Control": "no-store",
                "Referrer-Policy": "no-referrer",
            }
        )

    def _route(self, request: Request) -> Reply:
        for pattern, view in self._routes.items():
            if match := re.fullmatch(pattern, request.path):
                if "token" in request.query and self._token.matches(request.query["token"]):
                    return self._sign_in(request)
                if not self._token.admits(request):
                    problem = "That is not the token" if "token" in request.query else "This needs a token"
                    raise Rejected(HTTPStatus.UNAUTHORIZED, f"{problem}.", _CHALLENGE)
                return view(request, *map(int, match.groups()))
        raise Rejected(HTTPStatus.NOT_FOUND, "Not found. Try /, /metrics or /healthz.")

    def _sign_in(self, request: Request) -> Reply:
        """Trades the token in the address for a cookie. Relative, so that it holds behind a proxy."""
        query = urlencode({name: value for name, value in request.query.items() if name != "token"})
        location = f"./{quote(request.path.rpartition('/')[2])}{'?' if query else ''}{query}"
        return Reply(
            HTTPStatus.SEE_OTHER, headers={"Location": location, "Set-Cookie": self._token.set_cookie}
        )

    def _overview(self, request: Request) -> Reply:
        stored = self._store.workloads(STORED_WORKLOADS_SHOWN)
        past = [site.PastWorkload(found.owner, found.name, found.windows, found.latest) for found in stored]
        return _page(site.overview(self._snapshot(), past))

    def _workload(self, request: Request) -> Reply:
        owner, name, before = (request.query.get(key) for key in ("owner", "name", "before"))
        if owner is None or name is None or not (before is None or re.fullmatch(_ID, before)):
            raise Rejected(
                HTTPStatus.BAD_REQUEST, "This page takes owner, name and, as a window's id, before."
            )
        ranks = [found for found in self._snapshot().workloads if (found.owner, found.name) == (owner, name)]
        stored = self._store.history(name, owner, WINDOWS_ON_A_PAGE + 1, int(before) if before else None)
        if not (ranks or stored):
            raise Rejected(HTTPStatus.NOT_FOUND, "No such workload is running or has stored windows.")
        windows = [_for_page(window) for window in stored[:WINDOWS_ON_A_PAGE]]
        return _page(site.workload(owner, name, ranks, windows, has_older=len(stored) > len(windows)))

    def _window(self, request: Request, window_id: int) -> Reply:
        window = self._stored(window_id)
        return _page(site.window(_for_page(window), self._store.picture(window)))

    def _trace(self, request: Request, window_id: int) -> Reply:
        gone = Rejected(HTTPStatus.NOT_FOUND, f"Window {window_id} has no trace, or it is no longer kept.")
        if (path := self._stored(window_id).trace) is None:
            raise gone
        try:
            file = Path(path).open("rb")  # noqa: SIM115 - closed once it is sent
        except FileNotFoundError:
            raise gone from None
        disposition = f'attachment; filename="window{window_id}{TRACE_SUFFIX}"'
        return Reply(HTTPStatus.OK, file, "application/gzip", {"Content-Disposition": disposition})

    def _status(self, request: Request) -> Reply:
        return _json(status_document(self._snapshot(), with_processes=True))

    def _window_document(self, request: Request, window_id: int) -> Reply:
        return _json({"schema": 1, **msgspec.structs.asdict(_for_page(self._stored(window_id)))})

    def _stored(self, window_id: int) -> StoredWindow:
        if (window := self._store.get(window_id)) is None:
            raise Rejected(HTTPStatus.NOT_FOUND, f"There is no stored window {window_id}.")
        return window


def _for_page(window: StoredWindow) -> site.Window:
    has_trace = window.trace is not None
    return site.Window(window.owner, window.workload, window.rank, window.summary, window.analysis, has_trace)


def _page(text: str, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    return Reply(status, text.encode(), "text/html; charset=utf-8")


def _json(document: object) -> Reply:
    return Reply(HTTPStatus.OK, msgspec.json.encode(document), "application/json")
