"""Serves one client of the socket: an agent for its whole life, or one question from a command."""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable

import msgspec

from stepwatch.agent import wire
from stepwatch.daemon import messages
from stepwatch.daemon.intake import Intake
from stepwatch.daemon.listener import most_connections
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.shares import Pace, Turns
from stepwatch.daemon.store import Store, StoredWindow
from stepwatch.daemon.tenants import Peer, Tenant, peer_of
from stepwatch.daemon.trainer import Demand, Trainer
from stepwatch.daemon.workloads import Refused, Workloads
from stepwatch.exporters.status import status_document
from stepwatch.model import Snapshot

log = logging.getLogger("stepwatch")

GREETING_SECONDS = 10.0
FAREWELL_SECONDS = 2.0
SPARE_CONNECTIONS = 32  # for a tenant's commands, beside its agents
UNREAD_ANSWERS = 16  # of one tenant; the daemon holds each in memory


class _Reader(asyncio.StreamReader):
    def set_exception(self, exc: BaseException) -> None:
        """A job that exits with our message unread resets the connection. What it had sent still counts."""
        self.feed_eof()


class Clients:
    def __init__(
        self,
        workloads: Workloads,
        intake: Intake,
        store: Store,
        settings: Callable[[], Settings],
        snapshot: Callable[[], Snapshot],
        pause: Callable[[float], Awaitable[bool]],
    ) -> None:
        self.refusals: Counter[str] = Counter()
        self._workloads = workloads
        self._intake = intake
        self._store = store
        self._settings = settings
        self._snapshot = snapshot
        self._pause = pause
        self._connections: dict[asyncio.StreamWriter, str] = {}  # with its tenant's share
        self._pace = Pace()
        self._store_turns = Turns()

    def protocol(self) -> asyncio.StreamReaderProtocol:
        return asyncio.StreamReaderProtocol(_Reader(), self._serve)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            peer = peer_of(writer.get_extra_info("socket"))
            self._admit(writer, peer.tenant)
            body = await asyncio.wait_for(_read(reader), GREETING_SECONDS)
            message = await self._decode(body, writer)
            if isinstance(message, messages.Hello):
                await self._serve_agent(message, peer, reader, writer)
            else:
                self._reply(writer, await self._answer(message, peer.tenant, reader))
                await asyncio.wait_for(writer.drain(), GREETING_SECONDS)
        except Refused as refusal:
            if refusal.reason not in self.refusals:
                log.info("a client was refused: %s", refusal)
            self.refusals[refusal.reason] += 1
            error = {"type": "error", "reason": refusal.reason, "message": str(refusal)}
            _write(writer, msgspec.json.encode(error))
        except (OSError, EOFError, asyncio.TimeoutError, asyncio.CancelledError):
            pass
        finally:
            self._connections.pop(writer, None)
            writer.transport.abort()  # close() would wait for ever on a client that does not read

    def _admit(self, writer: asyncio.StreamWriter, tenant: Tenant) -> None:
        share, total = tenant.quota_key, most_connections()
        allowed = self._settings().max_workloads + SPARE_CONNECTIONS
        if tenant.sees_all:
            total += SPARE_CONNECTIONS  # so that an operator can still look at a full daemon
        else:
            allowed = min(allowed, total // 2)
        if len(self._connections) >= total or list(self._connections.values()).count(share) >= allowed:
            raise Refused("too_many_connections", "too many connections")
        self._connections[writer] = share

    async def _decode(self, body: bytes, writer: asyncio.StreamWriter) -> messages.Message | None:
        # Also with no debt: buffered messages are read without a pause, and would starve everything else.
        await asyncio.sleep(self._pace.charge(self._connections[writer], len(body)))
        try:
            return messages.decode(body)
        except ValueError as error:
            raise Refused("bad_message", f"a bad message: {messages.clean(str(error))}") from None

    def _reply(self, writer: asyncio.StreamWriter, answer: wire.Message) -> None:
        share, body = self._connections[writer], msgspec.json.encode(answer)
        self._pace.charge(share, len(body))
        own = (other for other, its_share in self._connections.items() if its_share == share)
        if sum(other.transport.get_write_buffer_size() > 0 for other in own) >= UNREAD_ANSWERS:
            raise Refused("too_many_connections", "too many answers have not been read")
        writer.transport.set_write_buffer_limits(0)  # so that drain() waits for the last byte
        _write(writer, body)

    async def disconnect_all(self) -> None:
        """What an agent has sent so far is still read. Its next write fails, so it keeps the rest."""
        self._intake.stopping = True
        for writer in self._connections:
            with contextlib.suppress(OSError):
                writer.get_extra_info("socket").shutdown(socket.SHUT_RD)
        deadline = time.monotonic() + FAREWELL_SECONDS
        while self._connections and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        for writer in self._connections:
            writer.transport.abort()

    async def _serve_agent(
        self, hello: messages.Hello, peer: Peer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        def send(message: wire.Message) -> None:
            # Past the transport, which would answer a failed write by dropping the job's last reports.
            if not writer.is_closing():
                with contextlib.suppress(OSError):
                    os.write(writer.get_extra_info("socket").fileno(), wire.frame(wire.encode(message)))

        trainer = self._workloads.admit(hello, peer, send, time.monotonic(), self._settings())
        try:
            trainer.steer(time.monotonic(), self._settings())
            while True:
                message = await self._decode(await _read(reader), writer)
                if isinstance(message, messages.Report):
                    trainer.reported(message, time.monotonic(), self._settings())
                elif isinstance(message, messages.WindowOpening):
                    trainer.window_opening()
                elif isinstance(message, messages.WindowClosed):
                    await self._intake.receive(trainer, message, reader)
        except EOFError:
            if not self._intake.stopping:
                trainer.hung_up(time.monotonic())
            raise
        finally:
            trainer.ended_at = time.monotonic()
            if trainer.demand is not None:
                trainer.demand.answer.cancel()

    async def _answer(
        self, query: messages.Message | None, tenant: Tenant, reader: asyncio.StreamReader
    ) -> wire.Message:
        if isinstance(query, messages.StatusQuery):
            now = time.monotonic()
            workloads = tuple(trainer.snapshot(now) for trainer in self._workloads.visible_to(tenant))
            snapshot = msgspec.structs.replace(self._snapshot(), workloads=workloads)
            status = status_document(snapshot, with_processes=tenant.sees_all)
            return {"type": "status", "status": status}
        if isinstance(query, messages.ProfileQuery):
            trainer = self._workloads.choose(tenant, query.workload, query.rank)
            return {"type": "stored_window", "window": await self._profile(trainer, query, reader)}
        if isinstance(query, messages.WindowQuery):
            async with self._store_turns.of(tenant.quota_key):  # sampling needs the same threads
                window = await asyncio.to_thread(self._store.get, query.id)
            if window is None or not tenant.sees(window.tenant):
                raise Refused("no_window", f"there is no stored window {query.id}")
            return {"type": "stored_window", "window": window}
        if isinstance(query, messages.PauseQuery):
            if not tenant.sees_all:
                raise Refused("not_allowed", "only root on the host, or the daemon's own user, may pause it")
            if not await self._pause(query.seconds):
                raise Refused(
                    "driver_stuck", "paused, but the sampling process is stuck in the driver; see dmesg"
                )
            return {"type": "paused", "seconds": query.seconds}
        raise Refused("bad_message", "this daemon does not know that request")

    async def _profile(
        self, trainer: Trainer, query: messages.ProfileQuery, reader: asyncio.StreamReader
    ) -> StoredWindow:
        if obstacle := trainer.obstacle(self._settings()):
            raise Refused("windows_off", f"{trainer} can open no window: {obstacle}")
        departure = asyncio.ensure_future(reader.read(1))
        window = asyncio.ensure_future(self._demand(trainer, query))
        try:
            await asyncio.wait(
                (window, departure), timeout=query.timeout, return_when=asyncio.FIRST_COMPLETED
            )
            if not window.done():
                state = f"it is {trainer.state}, and windows open only at the end of a step"
                raise Refused("timeout", f"{trainer} gave no window in {query.timeout:g} s; {state}")
            if window.cancelled():
                raise Refused("ended", f"{trainer} ended before its window")
            return window.result()
        finally:
            window.cancel()
            departure.cancel()

    async def _demand(self, trainer: Trainer, query: messages.ProfileQuery) -> StoredWindow:
        async with trainer.demand_turn:
            demand = trainer.demand = Demand(query, asyncio.get_running_loop().create_future())
            if trainer.ended_at is not None:
                demand.answer.cancel()
            try:
                trainer.steer(time.monotonic(), self._settings())
                return await demand.answer
            finally:
                trainer.demand = None


async def _read(reader: asyncio.StreamReader) -> bytes:
    (length,) = wire.HEADER.unpack(await reader.readexactly(wire.HEADER.size))
    if length > wire.MAX_MESSAGE_BYTES:
        raise Refused("too_large", f"a message can have at most {wire.MAX_MESSAGE_BYTES} bytes")
    return await reader.readexactly(length)


def _write(writer: asyncio.StreamWriter, body: bytes) -> None:
    if not writer.is_closing():
        with contextlib.suppress(OSError):
            writer.write(wire.frame(body))
