"""HTTP. Requests run on their own threads and read only the latest snapshot, so they wait for nothing."""

import gzip
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from stepwatch.daemon.settings import Settings
from stepwatch.daemon.store import Store
from stepwatch.daemon.toml_file import SettingsError
from stepwatch.exporters.exposition import CONTENT_TYPE, render
from stepwatch.model import Snapshot

CLIENT_TIMEOUT_SECONDS = 10.0
# Longer than the slowest sample_interval, with a driver that takes its time to start.
UNHEALTHY_AFTER_SECONDS = 120.0


class WebServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, settings: Settings, snapshot: Callable[[], Snapshot], store: Store) -> None:
        address = settings.listen
        self.store = store
        self.snapshot = snapshot
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise SettingsError(f"listen {address[0]}:{address[1]}: {error.strerror}") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="http", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a client that went away is no fault
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    timeout = CLIENT_TIMEOUT_SECONDS
    protocol_version = "HTTP/1.1"
    server_version = "stepwatch"
    sys_version = ""

    def do_GET(self) -> None:
        path, snapshot = self.path.partition("?")[0], self.server.snapshot()
        if path == "/metrics":
            self._reply(HTTPStatus.OK, render(snapshot), CONTENT_TYPE)
        elif path != "/healthz":
            self._reply(HTTPStatus.NOT_FOUND, b"Not found. Try /metrics or /healthz.\n")
        elif time.monotonic() - snapshot.taken_at < UNHEALTHY_AFTER_SECONDS:
            self._reply(HTTPStatus.OK, b"ok\n")
        else:
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE, b"the daemon has stopped sampling\n")

    do_HEAD = do_GET

    def _reply(
        self, status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8"
    ) -> None:
        self.send_response(status)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
