"""Tells systemd when the daemon is ready, and that it still does its work."""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable

log = logging.getLogger("stepwatch")

# Beside two intervals. A driver that hangs costs a sweep 5 s, and is no reason to restart the daemon.
SAMPLING_GRACE_SECONDS = 15.0
_HTTP_SECONDS = 10.0
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Notifier:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        # Taken out of the environment, since they are not meant for the daemon's children.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watchdog_seconds = int(microseconds) / 1e6 if ours and microseconds.isdecimal() else 0.0

    def send(self, message: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    async def feed_watchdog(self, ailment: Callable[[], Awaitable[str | None]]) -> None:
        """Only while nothing ails the daemon: a loop that merely turns is no sign of health."""
        while self._watchdog_seconds:
            if problem := await ailment():
                log.error("not feeding systemd's watchdog: %s", problem)
                self.send(f"STATUS={problem}")
            else:
                self.send("WATCHDOG=1\nSTATUS=Sampling and serving")
            await asyncio.sleep(self._watchdog_seconds / 4)


async def ailment(sampled_at: float, interval: float, http: tuple[str, int]) -> str | None:
    """Why a restart might help, if it might."""
    if time.monotonic() - sampled_at > 2 * interval + SAMPLING_GRACE_SECONDS:
        return "sampling has stopped"
    with contextlib.suppress(OSError, asyncio.TimeoutError):
        if b" 200 " in await asyncio.wait_for(_health_line(*http), _HTTP_SECONDS):
            return None
    return "HTTP does not answer"


async def _health_line(host: str, port: int) -> bytes:
    reader, writer = await asyncio.open_connection(_ANY_ADDRESS.get(host, host), port)
    with contextlib.closing(writer):
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return await reader.readline()
