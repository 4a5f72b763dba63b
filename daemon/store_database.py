"""The SQLite file of the store: its format, and what happens when it is damaged."""

import contextlib
import logging
import re
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

log = logging.getLogger("stepwatch")

T = TypeVar("T")

FORMAT_VERSION = 1
LAST_PLAUSIBLE_FORMAT = 999
_SCHEMA = f"""
BEGIN;
CREATE TABLE windows (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    closed_at REAL NOT NULL,  -- by the store's clock; the summary has the wall clock's
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    workload TEXT NOT NULL,
    rank INTEGER NOT NULL,
    summary TEXT NOT NULL,  -- JSON
    analysis BLOB,          -- JSON, compressed by zlib
    trace TEXT              -- relative to the state folder
);
CREATE INDEX windows_by_time ON windows (closed_at);
CREATE INDEX windows_by_workload ON windows (workload, owner, id);
INSERT INTO sqlite_sequence VALUES ('windows', {{last_id}});
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_COLUMNS = "PRAGMA table_info(windows)"
_WRITE_VERSION = 18  # its offset in the header; SQLite writes only to versions 1 and 2
_WRONG_SCHEMA = re.compile("no such (table|column)|already exists|unsupported file format")


class StoreError(Exception):
    """One line that says why the state folder cannot be used."""


class Database:
    """Each call opens its own connection, so any thread may make one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = threading.Lock()
        self.last_id = 0  # a successor goes on from here, since running workloads still show their ids
        path.touch(mode=0o600)
        self.run(self._check_or_create)

    def run(self, transaction: Callable[[sqlite3.Connection], T]) -> T:
        """If the database proves to be damaged, the transaction runs again on a new one."""
        with self._turn:
            try:
                return self._run(transaction)
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # an error may quote a torn schema
                if isinstance(error, sqlite3.OperationalError) and not self._is_the_files_fault(error):
                    raise
                self._set_aside(error)
            self._path.touch(mode=0o600)
            self._run(self._check_or_create)
            return self._run(transaction)

    def _is_the_files_fault(self, error: sqlite3.OperationalError) -> bool:
        """SQLite reports some damage in the same class as a full disk, a lock or a read-only mount."""
        if "readonly" in str(error):
            with self._path.open("rb") as file:
                return file.read(_WRITE_VERSION + 1)[_WRITE_VERSION:] > b"\2"
        return bool(_WRONG_SCHEMA.search(str(error)))

    def _run(self, transaction: Callable[[sqlite3.Connection], T]) -> T:
        with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as connection, connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            # Deleting the journal is the commit, and only this level syncs that.
            connection.execute("PRAGMA synchronous = EXTRA")
            return transaction(connection)

    def _check_or_create(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > LAST_PLAUSIBLE_FORMAT:
            raise sqlite3.DatabaseError(f"no Stepwatch writes format {version}")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self._path}: format {version} is from a later Stepwatch; this one reads "
                f"format {FORMAT_VERSION}. Upgrade, or choose another state_dir"
            )
        if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))
        if version == 0:
            connection.executescript(_SCHEMA.format(last_id=self.last_id))
        # SQLite's own check passes a schema whose text has changed but still parses.
        with contextlib.closing(sqlite3.connect(":memory:")) as model:
            model.executescript(_SCHEMA.format(last_id=0))
            if connection.execute(_COLUMNS).fetchall() != model.execute(_COLUMNS).fetchall():
                raise sqlite3.DatabaseError("its table has other columns")
        self.last_id = max(self.last_id, connection.execute("SELECT max(id) FROM windows").fetchone()[0] or 0)

    def _set_aside(self, error: Exception) -> None:
        if not self._path.stat().st_size:
            self._path.unlink()
            log.warning("the database has been emptied or removed, so a new one is started")
            return
        aside = self._path.with_name(f"damaged-{time.time_ns()}.sqlite")
        self._path.rename(aside)
        with contextlib.suppress(FileNotFoundError):  # a repair needs it, and the successor must not have it
            Path(f"{self._path}-journal").rename(f"{aside}-journal")
        log.warning("the database is damaged (%r), and has been set aside as %s", str(error), aside)
