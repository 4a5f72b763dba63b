"""The little of HTTP/1.1 that the daemon speaks: one GET or HEAD on each connection."""

import gzip
import time
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from http import HTTPStatus
from typing import BinaryIO
from urllib.parse import parse_qsl

_MOST_PARAMETERS = 16


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]  # by their names in lower case
    arrived_at: float = field(default_factory=time.monotonic)

    @property
    def takes_gzip(self) -> bool:
        return "gzip" in self.headers.get("accept-encoding", "")


@dataclass(frozen=True)
class Reply:
    status: HTTPStatus
    body: bytes | BinaryIO = b""  # whoever sends a file closes it
    content_type: str = "text/plain; charset=utf-8"
    headers: dict[str, str] = field(default_factory=dict)

    def with_headers(self, headers: dict[str, str]) -> "Reply":
        return replace(self, headers=self.headers | headers)

    def encoded_for(self, request: Request) -> "Reply":
        if not (request.takes_gzip and self.body and isinstance(self.body, bytes)):
            return self
        packed = replace(self, body=gzip.compress(self.body, compresslevel=1))
        return packed.with_headers({"Content-Encoding": "gzip"})

    def head(self, length: int) -> bytes:
        headers = {
            "Date": formatdate(usegmt=True),
            "Content-Type": self.content_type,
            "Content-Length": str(length),
            "Connection": "close",
            "X-Content-Type-Options": "nosniff",
            **self.headers,
        }
        lines = [f"HTTP/1.1 {self.status.value} {self.status.phrase}", *map(": ".join, headers.items())]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


class Rejected(Exception):
    """A request that gets one line of text in place of what it asked for."""

    def __init__(self, status: HTTPStatus, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.reply = Reply(status, f"{message}\n".encode(), headers=headers or {})


def parse_request(head: bytes) -> Request:
    first, *lines = (line.rstrip("\r") for line in head.decode("latin-1").split("\n"))
    words = first.split(" ")
    if len(words) != 3 or not words[1].startswith("/") or not words[2].startswith("HTTP/1."):
        raise Rejected(HTTPStatus.BAD_REQUEST, "This is not an HTTP/1 request.")
    method, target, _ = words
    if method not in ("GET", "HEAD"):
        raise Rejected(HTTPStatus.METHOD_NOT_ALLOWED, "Only GET and HEAD are served.", {"Allow": "GET, HEAD"})
    path, _, query = target.partition("?")
    try:
        parameters = dict(parse_qsl(query, keep_blank_values=True, max_num_fields=_MOST_PARAMETERS))
    except ValueError:
        raise Rejected(HTTPStatus.BAD_REQUEST, "The address has too many parameters.") from None
    fields = (line.partition(":") for line in lines)
    return Request(method, path, parameters, {name.lower(): value.strip() for name, _, value in fields})
