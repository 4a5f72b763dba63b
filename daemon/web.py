"""HTTP, on three threads: one moves all bytes, one answers scrapes, and one makes pages."""

import asyncio
import contextlib
import logging
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from http import HTTPStatus

from stepwatch.daemon.settings import Settings
from stepwatch.daemon.store import Store
from stepwatch.daemon.toml_file import SettingsError
from stepwatch.daemon.web_connections import Connections
from stepwatch.daemon.web_http import Reply, Request
from stepwatch.daemon.web_token import Token
from stepwatch.exporters.exposition import CONTENT_TYPE, render
from stepwatch.model import Snapshot

log = logging.getLogger("stepwatch")

# Longer than the slowest sample_interval, with a driver that takes its time to start.
UNHEALTHY_AFTER_SECONDS = 120.0
_OPEN_PATHS = ("/metrics", "/healthz")
_BACKLOG = 1024


class WebServer(contextlib.AbstractContextManager["WebServer"]):
    def __init__(self, settings: Settings, snapshot: Callable[[], Snapshot], store: Store) -> None:
        self._snapshot = snapshot
        self._store = store
        self._token = Token(settings)
        self.socket = _listen(settings.listen)
        self._scrape_thread = ThreadPoolExecutor(1, "http-scrapes")
        self._page_thread = ThreadPoolExecutor(1, "http-pages")
        # By whether it is compressed: the latest scrape's snapshot, when it was done, and its reply.
        self._scrapes: dict[bool, tuple[Snapshot, float, Reply]] = {}

    def __exit__(self, *exception: object) -> None:
        self.socket.close()

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._accepting = self._loop.create_task(Connections(self._answer).accept(self.socket))
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)
        self._thread.start()
        # A browser cannot open "every address".
        url = self.url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        if (
            self._token.made_here and sys.stderr.isatty()
        ):  # a log is read by more people than the token is for
            log.info("pages at %s/?token=%s", url, self._token.text)
        else:
            log.info("pages at %s/ with the token in %s", url, self._token.path)

    def shutdown(self) -> None:
        self._loop.call_soon_threadsafe(self._accepting.cancel)
        self._thread.join()
        for worker in (self._scrape_thread, self._page_thread):
            worker.shutdown(wait=False, cancel_futures=True)

    def _run(self) -> None:
        with contextlib.closing(self._loop) as loop:
            loop.run_until_complete(asyncio.wait([self._accepting]))
            while unfinished := asyncio.all_tasks(loop):
                for task in unfinished:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(unfinished))

    async def _answer(self, request: Request) -> Reply:
        worker = self._scrape_thread if request.path in _OPEN_PATHS else self._page_thread
        try:
            return await self._loop.run_in_executor(worker, self.process_request, request)
        except Exception:
            log.exception("could not answer %r", request.path)
            return Reply(HTTPStatus.INTERNAL_SERVER_ERROR, b"That failed. The daemon's log says why.\n")

    def process_request(self, request: Request) -> Reply:
        if request.path == "/metrics":
            return self._scrape(request)
        if request.path != "/healthz":
            return self._answer_page(request).encoded_for(request)
        if time.monotonic() - self._snapshot().taken_at < UNHEALTHY_AFTER_SECONDS:
            return Reply(HTTPStatus.OK, b"ok\n")
        return Reply(HTTPStatus.SERVICE_UNAVAILABLE, b"the daemon has stopped sampling\n")

    def _scrape(self, request: Request) -> Reply:
        """Scrapes that queued up behind one share its reply, so a crowd costs little more than one."""
        if latest := self._scrapes.get(request.takes_gzip):
            snapshot, done_at, reply = latest
            if request.arrived_at < done_at and snapshot is self._snapshot():
                return reply
        snapshot = self._snapshot()
        reply = Reply(HTTPStatus.OK, render(snapshot), CONTENT_TYPE).encoded_for(request)
        self._scrapes[request.takes_gzip] = snapshot, time.monotonic(), reply
        return reply

    @cached_property
    def _answer_page(self) -> Callable[[Request], Reply]:
        # Most daemons are only ever scraped, and need not carry Jinja2.
        from stepwatch.daemon.web_pages import Pages

        return Pages(self._token, self._snapshot, self._store).answer


def _listen(address: tuple[str, int]) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with contextlib.suppress(AttributeError, OSError):  # on Linux, one wake-up for a whole request
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
        listener.bind(address)
        listener.listen(_BACKLOG)
    except OSError as error:
        listener.close()
        raise SettingsError(f"listen {address[0]}:{address[1]}: {error.strerror}") from None
    listener.setblocking(False)
    return listener
