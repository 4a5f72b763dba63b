"""`stepwatch report`."""

import re
import sys
import time
from collections.abc import Callable
from datetime import datetime, timezone
from enum import Enum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from stepwatch.cli.errors import UserError
from stepwatch.cli.render import plain
from stepwatch.daemon import values
from stepwatch.dashboards import parsers, waste, waste_formats
from stepwatch.dashboards.prometheus_api import PrometheusApi, QueryError

T = TypeVar("T")

_ROWS_TO_READ = 20


class By(str, Enum):
    workload = "workload"
    owner = "owner"
    cause = "cause"


class Format(str, Enum):
    table = "table"
    markdown = "markdown"
    csv = "csv"


_WRITERS = {
    Format.table: waste_formats.as_table,
    Format.markdown: waste_formats.as_markdown,
    Format.csv: waste_formats.as_csv,
}


def command(
    prometheus: Annotated[
        str, typer.Option(metavar="URL", envvar="PROMETHEUS_URL", help="Where the recording rules run.")
    ] = "http://localhost:9090",
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "7d",
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The end, as 2026-03-01 (UTC) or in ISO 8601. Else now."),
    ] = None,
    by: Annotated[By, typer.Option(help="What a row is.")] = By.workload,
    output: Annotated[Format, typer.Option("--format", help="How to print it.")] = Format.table,
    top: Annotated[int | None, typer.Option(min=1, help="Most rows: else 20, or all in CSV.")] = None,
    selector: Annotated[str, typer.Option(metavar="MATCHERS", help='Such as owner="vision".')] = "",
    headers_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="HTTP headers to send, one `Name: value` a line.")
    ] = None,
) -> None:
    """Ask Prometheus who wasted most, why, and at what cost."""
    api = _parsed("--prometheus", lambda url: _connect(url, headers_file), prometheus)
    seconds = _parsed("--since", _span, since)
    end = time.time() if until is None else _parsed("--until", _moment, until)
    labels = ("owner", "workload") if by is By.workload else (by.value,)
    try:
        found = waste.fetch(api, labels, seconds, end, _parsed("--selector", parsers.selector, selector))
    except QueryError as error:
        raise UserError(str(error), status=1) from None
    for warning in api.warnings:
        print(plain(f"stepwatch: the figures may be incomplete: {warning}"), file=sys.stderr)
    if not found.rows:
        raise UserError(
            f"{api.url} has no allocated time that matches in those {since}; "
            "does it load the rules of `stepwatch generate`?",
            status=1,
        )
    text = _WRITERS[output](found, top or (len(found.rows) if output is Format.csv else _ROWS_TO_READ))
    encoding = sys.stdout.encoding if output is Format.table else "utf-8"
    sys.stdout.buffer.write(text.encode(encoding, "replace"))


def _parsed(flag: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from None


def _connect(url: str, headers_file: Path | None) -> PrometheusApi:
    return PrometheusApi(parsers.web_address(url), _headers(headers_file) if headers_file else {})


def _span(text: str) -> float:
    # A bare 7 is more likely days than the seconds that it means elsewhere.
    if text.strip().isdecimal():
        raise ValueError(f"it needs a unit, as in {text.strip()}d or {text.strip()}h")
    return values.duration("1s")(text)


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(re.sub("Z$", "+00:00", text.strip()))
    except ValueError:
        raise ValueError("it must be a time such as 2026-03-01 or 2026-03-01T09:00+01:00") from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _headers(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    headers = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if header := re.fullmatch(r"([A-Za-z0-9-]+):\s*([ -~]+)", line):
            headers[header[1]] = header[2]
        elif line:
            raise UserError(f"{path}: line {number} must be a header such as Authorization: Bearer TOKEN")
    return headers
