"""Divides the daemon's attention between tenants. A `share` is a tenant's `quota_key`."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator

MESSAGES_A_SECOND = 1000
BURST_SECONDS = 5.0
BYTES_OF_A_MESSAGE = 4096  # a longer one counts as several


class Turns:
    """A lock that goes round the tenants, so that each waits for one turn of each other at most."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._queues: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def of(self, share: str) -> AsyncIterator[None]:
        queue = self._queues.setdefault(share, asyncio.Lock())
        async with queue, self._turn:
            yield


class Pace:
    """Holds a flood back. Nothing is dropped: the sender's socket fills, and it waits."""

    def __init__(self) -> None:
        self._paid_until: dict[str, float] = {}

    def charge(self, share: str, size: int) -> float:
        """How many seconds this tenant must wait, after a message of `size` bytes."""
        now = time.monotonic()
        if share not in self._paid_until:
            self._paid_until = {other: until for other, until in self._paid_until.items() if until > now}
        cost = (1 + size // BYTES_OF_A_MESSAGE) / MESSAGES_A_SECOND
        self._paid_until[share] = until = max(now, self._paid_until.get(share, now)) + cost
        return max(0.0, until - now - BURST_SECONDS)
