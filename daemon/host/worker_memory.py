"""The memory that workers add to their training process, without counting shared pages again."""

import time
from typing import NamedTuple

import psutil

_TIME_SHARE = 0.0005  # of wall time, for walking page tables
_BURST_SECONDS = 0.05
_FRESH_SECONDS = 30.0


class _Shared(NamedTuple):
    bytes: int
    measured_at: float = float("-inf")


def _estimate_shared(worker: psutil.Process) -> int:
    """From figures that every user may read: mapped files, and what a fork inherited."""
    try:
        memory, parent = worker.memory_info(), worker.parent()
        files: int = getattr(memory, "shared", 0)
        if parent is None or worker.cmdline() != parent.cmdline():
            return files
        theirs = parent.memory_info()
        inheritable: int = theirs.rss - getattr(theirs, "shared", 0)
        return files + min(memory.rss - files, inheritable)
    except psutil.Error:
        return 0


class WorkerMemory:
    """Resident size is cheap and read each time. The shared part is costly, and measured within a budget."""

    def __init__(self) -> None:
        self._shared: dict[psutil.Process, _Shared] = {}
        self._budget = _BURST_SECONDS
        self._refilled_at = time.monotonic()

    def private_bytes(self, resident: dict[psutil.Process, int]) -> dict[psutil.Process, int]:
        """Takes the workers of all watched processes at once, and forgets any others."""
        now = time.monotonic()
        self._budget = min(self._budget + (now - self._refilled_at) * _TIME_SHARE, _BURST_SECONDS)
        self._refilled_at = now
        self._shared = {
            worker: self._shared.get(worker) or _Shared(_estimate_shared(worker)) for worker in resident
        }
        for worker, shared in sorted(self._shared.items(), key=lambda item: item[1].measured_at):
            if self._budget <= 0 or now - shared.measured_at < _FRESH_SECONDS:
                break
            self._measure(worker, now)
        return {worker: max(rss - self._shared[worker].bytes, 0) for worker, rss in resident.items()}

    def _measure(self, worker: psutil.Process, now: float) -> None:
        began = time.thread_time()
        try:
            memory = worker.memory_full_info()
            self._shared[worker] = _Shared(memory.rss - memory.uss, now)
        except psutil.Error:  # another user's process: the estimate stands
            self._shared[worker] = _Shared(self._shared[worker].bytes, now)
        self._budget -= time.thread_time() - began
