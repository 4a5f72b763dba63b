"""HTTP connections, all on one event loop, so that a slow client holds a socket and never a thread."""

import asyncio
import contextlib
import io
import os
import re
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from stepwatch.daemon.web_http import Rejected, Reply, Request, parse_request

MAX_CONNECTIONS = 128
MAX_HEAD_BYTES = 32 << 10
# For the whole of a request, and for each chunk of its reply.
CLIENT_TIMEOUT_SECONDS = 10.0
_CHUNK_BYTES = 64 << 10
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Connections:
    def __init__(self, answer: Callable[[Request], Awaitable[Reply]]) -> None:
        self._answer = answer
        # With its host. The connection that has gone longest without progress comes first.
        self._open: dict[socket.socket, tuple[str, asyncio.Task[None]]] = {}
        self._unanswered: set[socket.socket] = set()  # these wait for the daemon, and not it for them

    async def accept(self, listener: socket.socket) -> None:
        """Until it is cancelled."""
        loop, trouble = asyncio.get_running_loop(), asyncio.Event()

        def accept_one() -> None:
            """One in each turn of the loop, or a flood would starve the clients already here."""
            try:
                client, address = listener.accept()
            except OSError:  # out of descriptors, or the client has already left
                trouble.set()
            else:
                client.setblocking(False)
                self._admit(client, address[0])

        while True:
            loop.add_reader(listener, accept_one)
            try:
                await trouble.wait()
            finally:
                loop.remove_reader(listener)
            trouble.clear()
            await asyncio.sleep(0.05)

    def _admit(self, client: socket.socket, host: str) -> None:
        def forget(_: object) -> None:
            self._open.pop(client, None)
            self._unanswered.discard(client)
            client.close()

        if len(self._open) >= MAX_CONNECTIONS:
            self._drop_slowest()
        task = asyncio.create_task(self._serve(client))
        task.add_done_callback(forget)
        self._open[client] = host, task

    def _drop_slowest(self) -> None:
        """Refusing the newcomer instead would let idle connections lock Prometheus out."""
        ((greediest, _),) = Counter(host for host, _ in self._open.values()).most_common(1)
        own = (client for client, (host, _) in self._open.items() if host == greediest)
        slowest = min(own, key=self._unanswered.__contains__)
        self._open.pop(slowest)[1].cancel()

    def _note_progress(self, client: socket.socket) -> None:
        if client in self._open:
            self._open[client] = self._open.pop(client)

    async def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError, asyncio.TimeoutError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                request = parse_request(await _read_head(client))
            except Rejected as rejection:
                await self._send(client, rejection.reply, with_body=True)
                await asyncio.wait_for(_discard_rest(client), CLIENT_TIMEOUT_SECONDS)
                return
            self._note_progress(client)
            self._unanswered.add(client)
            reply = await self._answer(request)
            self._unanswered.discard(client)
            self._note_progress(client)
            await self._send(client, reply, with_body=request.method != "HEAD")

    async def _send(self, client: socket.socket, reply: Reply, *, with_body: bool) -> None:
        loop = asyncio.get_running_loop()
        with io.BytesIO(reply.body) if isinstance(reply.body, bytes) else reply.body as body:
            head = reply.head(body.seek(0, os.SEEK_END))
            body.seek(0, os.SEEK_SET if with_body else os.SEEK_END)
            chunk = head + body.read(_CHUNK_BYTES)
            while chunk:
                # Tried at once, since a wait with a deadline costs more than a whole scrape's sending.
                with contextlib.suppress(BlockingIOError):
                    chunk = chunk[client.send(chunk) :]
                if chunk:
                    await asyncio.wait_for(loop.sock_sendall(client, chunk), CLIENT_TIMEOUT_SECONDS)
                self._note_progress(client)
                if chunk := body.read(_CHUNK_BYTES):
                    await asyncio.sleep(0)  # or a fast download would keep the loop to itself


async def _read_head(client: socket.socket) -> bytes:
    loop, received = asyncio.get_running_loop(), b""
    deadline = loop.time() + CLIENT_TIMEOUT_SECONDS
    while not (end := _END_OF_HEAD.search(received)):
        if len(received) >= MAX_HEAD_BYTES:
            message = f"A request can have at most {MAX_HEAD_BYTES} bytes."
            raise Rejected(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, message)
        room = MAX_HEAD_BYTES - len(received)
        try:
            chunk = client.recv(room)
        except BlockingIOError:
            chunk = await asyncio.wait_for(loop.sock_recv(client, room), deadline - loop.time())
        if not chunk:
            raise ConnectionResetError
        received += chunk
    return received[: end.start()]


async def _discard_rest(client: socket.socket) -> None:
    """Closing a socket with unread bytes resets it, and the client may then miss the reply."""
    client.shutdown(socket.SHUT_WR)
    for _ in range(16):
        if not await asyncio.get_running_loop().sock_recv(client, _CHUNK_BYTES):
            return
