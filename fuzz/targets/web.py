"""HTTP: the requests that the daemon takes, and the answers that `stepwatch report` takes."""

import io
from collections.abc import Iterator
from functools import cache
from unittest import mock

from fuzz.checks import check_page, check_printed
from fuzz.mutations import mutate_json, mutate_text, to_json
from fuzz.target import Target, scratch, written
from stepwatch.daemon import settings
from stepwatch.daemon.store.windows import Store, StoredWindow
from stepwatch.daemon.web.pages import Pages
from stepwatch.daemon.web.token import Token
from stepwatch.daemon.web_http import Rejected, parse_request
from stepwatch.dashboards.report import formats, waste
from stepwatch.dashboards.report.prometheus_api import PrometheusApi, QueryError
from stepwatch.records.snapshot import Health, Snapshot, WindowSummary


@cache
def _pages() -> Pages:
    store = Store(scratch("state"))
    summary = WindowSummary(closed_at=1e9, first_step=1, reason="first", outcome="failed")
    store.add(StoredWindow(tenant="0", owner="root", workload="a", rank=0, summary=summary))
    token = Token(settings.load({"token_file": str(written("token", b"word"))}, {}))
    snapshot = Snapshot(taken_at=0.0, health=Health(version="0", started_at=0.0, overhead_budget=0.001))
    return Pages(token, lambda: snapshot, store)


def check_request(data: bytes) -> None:
    try:
        request = parse_request(data)
        reply = _pages().answer(request)
    except Rejected as rejection:
        reply = rejection.reply
    assert all(value.isprintable() for value in reply.headers.values()), reply.headers
    reply.head(len(reply.body))
    if "html" in reply.content_type:
        check_page(reply.body.decode(), data)


def requests() -> Iterator[bytes]:
    paths = ("/", "/workload?owner=root&name=a&before=2", "/windows/1", "/windows/1/trace", "/api/v1/status")
    for path in (*paths, "/api/v1/windows/1", "/workload?token=word&name=%C3%A9"):
        for header in ("Authorization: Bearer word", "Cookie: a=1; b=2"):
            yield f"GET {path} HTTP/1.1\r\n{header}\r\nAccept: text/html\r\n".encode()


def check_answer(data: bytes) -> None:
    """Every query gets this same answer, and none leaves the process."""
    with mock.patch("urllib.request.urlopen", lambda *_, **__: io.BytesIO(data)):
        try:
            found = waste.fetch(PrometheusApi("http://127.0.0.1", {}), ("owner",), 3600.0, 1e9, "")
        except QueryError:
            return
    if found.rows:
        for write in (formats.as_table, formats.as_markdown, formats.as_csv):
            check_printed(lambda write=write: print(write(found, 10)), data)


def answers() -> Iterator[bytes]:
    labels = {"owner": "vision", "part": "input", "cause": "input", "currency": "USD", "piece": "idle"}
    rows = [{"metric": labels | {"owner": owner}, "value": [1.5, "3600.5"]} for owner in "ab"]
    yield to_json({"status": "success", "data": {"result": rows}, "warnings": ["partial"]})


TARGETS = {
    "http": Target(check_request, requests, mutate_text),
    "prometheus": Target(check_answer, answers, mutate_json),
}
