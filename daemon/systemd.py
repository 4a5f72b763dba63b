"""Tells systemd when the daemon is ready, and that it still does its work."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Awaitable, Callable

log = logging.getLogger("stepwatch")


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

    async def feed_watchdog(
        self, health_problem: Callable[[], Awaitable[str | None]], stopped: asyncio.Event
    ) -> None:
        """An event loop that merely turns is no sign of health, so this asks each time."""
        while self._watchdog_seconds and not stopped.is_set():
            if problem := await health_problem():
                log.error("not feeding systemd's watchdog: %s", problem)
                self.send(f"STATUS={problem}")
            else:
                self.send("WATCHDOG=1\nSTATUS=Sampling and serving")
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stopped.wait(), self._watchdog_seconds / 4)
