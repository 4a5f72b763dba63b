"""What one client may take of the daemon. A `quota_key` stands for one tenant."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator

MESSAGES_A_SECOND = 1000
BURST_SECONDS = 5.0
BYTES_OF_A_MESSAGE = 4096  # a longer one counts as several
GREETING_SECONDS = 10.0  # for a client's first message, and for it to read its answer
SPARE_CONNECTIONS = 32  # for a tenant's commands, beside its agents
TRANSFER_SECONDS = 120.0  # for one trace
WAITING_ANALYSES = 2  # for each workload that a tenant may have
LARGEST_WINDOWS_WAITING = 8  # a tenant's disk space before analysis: enough for a node's ranks
HISTORY_BYTES_OF_AN_OWNER = 512 << 20
SUSPENSIONS_OF_A_USER = 100
HTTP_CONNECTIONS = 256
HTTP_REQUEST_BYTES = 32 << 10
# For HTTP, for clients that are being turned away, and for the daemon's own files and children.
RESERVED_DESCRIPTORS = 2 * HTTP_CONNECTIONS + 256


class Refused(Exception):
    """A client's request that is not carried out. `reason` is a metric label."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class FairLock:
    """A lock that goes round the tenants, so that each waits for one turn of each other at most."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._queues: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def queue(self, quota_key: str) -> asyncio.Lock:
        """One tenant's own lock, which holds up no other tenant."""
        return self._queues.setdefault(quota_key, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def of(self, quota_key: str) -> AsyncIterator[None]:
        async with self.queue(quota_key), self._turn:
            yield


class RateLimiter:
    """Holds a flood back. Nothing is dropped: the sender's socket fills, and it waits."""

    def __init__(self) -> None:
        self._paid_until: dict[str, float] = {}

    def charge(self, quota_key: str, size: int) -> float:
        """How many seconds this tenant must wait, after a message of `size` bytes."""
        now = time.monotonic()
        if quota_key not in self._paid_until:
            self._paid_until = {other: until for other, until in self._paid_until.items() if until > now}
        cost = (1 + size // BYTES_OF_A_MESSAGE) / MESSAGES_A_SECOND
        self._paid_until[quota_key] = until = max(now, self._paid_until.get(quota_key, now)) + cost
        return max(0.0, until - now - BURST_SECONDS)
