"""The workloads that windows may have harmed. They get no more, even after they or the daemon restart."""

import logging
import sqlite3
import time
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from stepwatch import files
from stepwatch.daemon import limits
from stepwatch.daemon.store.database import Database

log = logging.getLogger("stepwatch")

SUSPENSION_SECONDS = 7 * 86400

# Owner, uid and the name that the job gave itself. The container is left out, since a restart replaces it.
Key = tuple[str, int, str]


class _Suspension(NamedTuple):
    reason: str
    ends: float  # time.monotonic(), which a jump of the clock does not pass
    process: str | None


class Suspensions:
    def __init__(self) -> None:
        self._all: dict[Key, _Suspension] = {}
        self.unsaved = False

    def reason(self, workload: Key) -> str | None:
        found = self._all.get(workload)
        return found.reason if found and time.monotonic() < found.ends else None

    def place(
        self, workload: Key, reason: str, process: str | None = None, seconds: float = SUSPENSION_SECONDS
    ) -> None:
        if self.reason(workload) is not None:
            return
        self._all.pop(workload, None)
        self._all[workload] = _Suspension(
            reason, time.monotonic() + min(seconds, SUSPENSION_SECONDS), process
        )
        own = [key for key in self._all if key[:2] == workload[:2]]
        if len(own) > limits.SUSPENSIONS_OF_A_USER:
            del self._all[own[0]]
        self.unsaved = True

    def lift(self, workload: Key, reason: str | None = None) -> None:
        if (found := self._all.get(workload)) and reason in (None, found.reason):
            del self._all[workload]
            self.unsaved = True

    def seen_alive(self, workload: Key, process: str | None) -> None:
        """A process that comes back had only lost its connection."""
        if process and (found := self._all.get(workload)) and found.process == process:
            self.lift(workload)

    def load(self, database: Database, state_dir: Path) -> None:
        rows = database.run(lambda connection: connection.execute("SELECT * FROM suspensions").fetchall())
        for owner, uid, name, reason, expires_at, process in rows:
            self.place((owner, uid, name), reason, process, expires_at - time.time())
        self.unsaved = False
        if (old_file := state_dir / "holds.json").exists():
            self._migrate(old_file, database)

    def save(self, database: Database) -> bool:
        """This may run on another thread."""
        self.unsaved, now = False, time.monotonic()
        rows = [
            (*key, each.reason, time.time() + each.ends - now, each.process)
            for key, each in self._all.copy().items()
            if each.ends > now
        ]

        def replace_all(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM suspensions")
            connection.executemany("INSERT INTO suspensions VALUES (?, ?, ?, ?, ?, ?)", rows)

        try:
            database.run(replace_all)
        except (OSError, sqlite3.Error) as error:
            log.warning("a restart of the daemon would forget where windows have stopped: %s", error)
            return False
        return True

    def _migrate(self, old_file: Path, database: Database) -> None:
        """Format 1 kept suspensions in a file of their own."""
        try:
            for hold in files.decode(old_file.read_bytes(), _FormatOne).holds:
                self.place(hold.workload, hold.reason, hold.process, hold.seconds_left)
            if self.save(database):
                old_file.unlink()
        except (OSError, ValueError) as error:
            log.warning("%s is ignored: %s", old_file, error)


class _Hold(Struct):
    workload: Key
    reason: Literal["died_in_window", "repeated_failures", "stays_slow"]
    seconds_left: float
    process: str | None = None


class _FormatOne(Struct):
    holds: list[_Hold]
