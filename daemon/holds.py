"""The workloads that windows may have harmed. They get no more, even after they or the daemon restart."""

import logging
import os
import signal
import time
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stepwatch import typed_json
from stepwatch.daemon.messages import Word

log = logging.getLogger("stepwatch")

HOLD_SECONDS = 7 * 86400
MOST_FOR_A_USER = 100
# A profiler that has corrupted a process may kill it only some steps later.
AFTERMATH_SECONDS = 2.0

# Owner, uid and the name that the job gave itself. Not the container, which a restart replaces.
Key = tuple[str, int, str]


class _Hold(Struct, frozen=True):
    workload: Key
    reason: Word
    seconds_left: float  # not a date, which a jump of the clock would pass
    process: str | None = None  # the one taken for dead


class _File(Struct):
    holds: list[_Hold]
    version: int = 1


class Holds:
    def __init__(self, state_dir: Path | None = None) -> None:
        self._path = state_dir and state_dir / "holds.json"
        self._holds = {hold.workload: hold for hold in _read(self._path)} if self._path else {}
        self._started = time.monotonic()  # `seconds_left` counts from here
        self.unsaved = False

    @property
    def _age(self) -> float:
        return time.monotonic() - self._started

    def reason(self, workload: Key) -> str | None:
        hold = self._holds.get(workload)
        return hold.reason if hold and self._age < hold.seconds_left else None

    def place(self, workload: Key, reason: str, process: str | None = None) -> None:
        if self.reason(workload) is not None:
            return
        self._holds.pop(workload, None)
        self._holds[workload] = _Hold(workload, reason, self._age + HOLD_SECONDS, process)
        own = [key for key in self._holds if key[:2] == workload[:2]]
        if len(own) > MOST_FOR_A_USER:
            del self._holds[own[0]]
        self.unsaved = True

    def lift(self, workload: Key, reason: str | None = None) -> None:
        if (hold := self._holds.get(workload)) and reason in (None, hold.reason):
            del self._holds[workload]
            self.unsaved = True

    def seen_alive(self, workload: Key, process: str | None) -> None:
        """A process that comes back had only lost its connection."""
        if process and (hold := self._holds.get(workload)) and hold.process == process:
            self.lift(workload)

    def save(self) -> None:
        """May run on another thread."""
        if self._path is None or not (self.unsaved or self._holds):
            return
        self.unsaved = False
        aged = (
            replace(hold, seconds_left=hold.seconds_left - self._age) for hold in list(self._holds.values())
        )
        holds = [hold for hold in aged if hold.seconds_left > 0]
        partial = self._path.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                file.write(msgspec.json.encode(_File(holds)))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path)
        except OSError as error:
            log.warning("a restart of the daemon would forget where windows have stopped: %s", error)


def _read(path: Path) -> list[_Hold]:
    try:
        try:
            return typed_json.decode(path.read_bytes(), _File).holds
        except ValueError as error:
            log.warning("%s is damaged (%s), and is set aside", path, error)
            path.replace(path.with_suffix(f".damaged-{time.time_ns()}"))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        log.warning("%s is ignored: %s", path, error)
    return []


def was_asked_to_stop(pid: int | None) -> bool:
    """Whether a process that has just ended was preempted or cancelled, which no window causes.

    The kernel tells this only to who may trace the process, and only until its parent has waited for it.
    """
    try:
        status = int(Path(f"/proc/{pid}/stat").read_bytes().split()[-1])
    except OSError:
        return False
    return status in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Exposure:
    """Whether a process is inside a window, or just out of one."""

    def __init__(self) -> None:
        self._open = False
        self._closed: tuple[float, float] | None = None

    def opened(self) -> None:
        self._open = True

    def closed(self, now: float, timed_seconds: float) -> None:
        if self._open:
            self._open, self._closed = False, (now, timed_seconds)

    def lasts(self, now: float, timed_seconds: float) -> bool:
        if self._closed is None or self._open:
            return self._open
        # By the job's clock too, since a daemon that was frozen reads an hour's messages at once.
        return max(now - self._closed[0], timed_seconds - self._closed[1]) < AFTERMATH_SECONDS
