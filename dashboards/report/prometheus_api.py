"""Instant queries to Prometheus, or to anything that has its HTTP API."""

import base64
import http.client
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Literal

import msgspec

from stepwatch import files

_TIMEOUT_SECONDS = 150  # a little over Prometheus's own limit, whose message says more

Series = tuple[dict[str, str], float]


class QueryError(Exception):
    """One line that says why there is no answer."""


class _Row(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[_Row]


class _Answer(msgspec.Struct):
    status: Literal["success", "error"]
    data: _Vector | None = None
    error: str = ""
    warnings: list[str] = []


class PrometheusApi:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urllib.parse.urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self.url = parts._replace(netloc=host).geturl()  # with no password, so fit for messages
        self.warnings: list[str] = []
        self._headers = dict(headers)
        if login:
            secret = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
            self._headers["Authorization"] = f"Basic {secret}"

    def query(self, expression: str, at: float) -> list[Series]:
        body = self._get(urllib.parse.urlencode({"query": expression, "time": f"{at:.3f}"}))
        try:
            answer = files.decode(body, _Answer)
            rows = [(row.metric, float(row.value[1])) for row in (answer.data or _Vector([])).result]
        except ValueError:
            raise QueryError(f"{self.url} does not answer as Prometheus does") from None
        if answer.status == "error":
            raise QueryError(f"{self.url} refused the query: {answer.error}")
        self.warnings += [warning for warning in answer.warnings if warning not in self.warnings]
        return [row for row in rows if abs(row[1]) < 1e30]

    def _get(self, parameters: str) -> bytes:
        try:
            request = urllib.request.Request(f"{self.url}/api/v1/query?{parameters}")
            for name, value in self._headers.items():
                request.add_unredirected_header(name, value)  # a redirect must not carry a token away
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            if error.code in (400, 422, 503) and error.headers.get_content_type() == "application/json":
                return error.read()
            raise QueryError(f"{self.url} answered {error.code} {error.reason}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise QueryError(f"cannot reach {self.url}: {getattr(error, 'reason', error)}") from None
