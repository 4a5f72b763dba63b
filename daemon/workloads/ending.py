"""How a process ended, from its last words, its exit status and where it last stood."""

import math
import signal
from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.daemon.messages import Exit, clean
from stepwatch.records.job import Site
from stepwatch.records.runs import Ending, RunError
from stepwatch.records.snapshot import State

# As long as Slurm, Kubernetes and torchrun give a process that they ask to stop.
CLEAN_UP_SECONDS = 30.0
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
# By custom, a program that handles one of these exits with 128 more than its number.
_REQUESTS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


class End(NamedTuple):
    ending: Ending = "running"
    error: RunError | None = None
    status: int | None = None


class LastStall:
    """A stalled process that is asked to stop moves again as it cleans up, and that is no recovery."""

    def __init__(self) -> None:
        self.present: RunError | None = None
        self.recent: RunError | None = None  # present, or perhaps left only to clean up
        self._seen_at = -math.inf

    def watch(self, state: State, stack: Sequence[Site], now: float) -> None:
        if state in ("stalled", "hung"):
            known = self.present.where if self.present else None
            self.present = RunError(state.capitalize(), clean(stack[0].where) if stack else known)
            self.recent, self._seen_at = self.present, now
        elif state != "ended":
            self.present = None
            if state in ("training", "idle") or now - self._seen_at > CLEAN_UP_SECONDS:
                self.recent = None


def end_of(said: Exit | None, status: int | None, stall: RunError | None, *, vanished: bool) -> End:
    """`status` is the kernel's. `vanished` is for an agent that hung up without a word."""
    said = said or Exit()
    where = clean(said.site.where) if said.site else None
    status = said.status if status is None else status
    if status == 0:
        return End("finished", None, 0)
    if status is None:
        return End("killed", stall) if vanished or stall else End("unknown")
    if said.error == "KeyboardInterrupt":
        return End("killed", stall, -signal.SIGINT)
    if said.error is not None:
        return End("failed", RunError(clean(said.error), where), status)
    if -status in _CRASHES:
        return End("failed", RunError(signal.Signals(-status).name, stall.where if stall else None), status)
    if status < 0 or status - 128 in _REQUESTS:
        return End("killed", stall, status)
    return End("failed", RunError("SystemExit", where), status)
