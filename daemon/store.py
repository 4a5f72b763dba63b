"""Window summaries in SQLite, and their traces and pictures as files beside it."""

import contextlib
import fcntl
import logging
import os
import re
import shutil
import sqlite3
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from stepwatch.analysis.results import Analysis
from stepwatch.model import WindowSummary

log = logging.getLogger("stepwatch")

FORMAT_VERSION = 1
TRACE_SUFFIX = ".pt.trace.json.gz"
_LARGEST_ID = 2**63 - 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE windows (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    closed_at REAL NOT NULL,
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
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class StoreError(Exception):
    """One line that says why the state folder cannot be used."""


class StoredWindow(msgspec.Struct, frozen=True, kw_only=True):
    tenant: str
    owner: str
    workload: str
    rank: int
    summary: WindowSummary
    analysis: Analysis | None = None
    trace: str | None = None  # an absolute path, while the quota has left the file


class StoredWorkload(msgspec.Struct, frozen=True):
    owner: str
    name: str
    windows: int
    latest: WindowSummary


def picture_path(trace: Path) -> Path:
    """A trace's picture, compressed by zlib, lies beside it and shares its quota and its lifetime."""
    return trace.with_name(trace.name.removesuffix(TRACE_SUFFIX) + ".picture")


class Store:
    """Each call opens its own connection, so any thread may make one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = folder / "stepwatch.sqlite"
        self._incoming = folder / "incoming"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(self._incoming, ignore_errors=True)
            self._incoming.mkdir(mode=0o700)
            (folder / "traces").mkdir(mode=0o700, exist_ok=True)
            self._open_database()
        except BlockingIOError:
            raise StoreError(f"{folder}: another daemon uses this state_dir") from None
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"{folder}: cannot be the state_dir: {error}") from None

    def close(self) -> None:
        self._lock.close()

    def _open_database(self) -> None:
        try:
            self._check_or_create()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            aside = self._database.with_name(f"damaged-{time.time_ns()}.sqlite")
            self._database.rename(aside)
            log.warning("the database is damaged (%s), and has been set aside as %s", error, aside)
            self._check_or_create()

    def _check_or_create(self) -> None:
        self._database.touch(mode=0o600)
        with self._connect() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{self._database}: format {version} is from a later Stepwatch; this one reads "
                    f"format {FORMAT_VERSION}. Upgrade, or choose another state_dir"
                )
            if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
            if version == 0:
                database.executescript(_SCHEMA)

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._database, timeout=30)) as database, database:
            yield database

    def scratch_folder(self) -> Path:
        """For one window on its way in. What is left there goes at the next start."""
        folder = self._incoming / uuid.uuid4().hex
        folder.mkdir()
        return folder

    def add(self, window: StoredWindow) -> StoredWindow:
        """Moves the window's trace into the store. Gives the window with its id and its new path."""
        relative = None
        if window.trace is not None:
            # TensorBoard takes the folder for a run, and the name up to the first dot for a worker.
            folder = Path("traces", _file_name(window.owner), _file_name(window.workload))
            relative = folder / f"rank{window.rank}.{time.time_ns()}{TRACE_SUFFIX}"
            (self._folder / folder).mkdir(parents=True, exist_ok=True)
            os.replace(window.trace, self._folder / relative)
            with contextlib.suppress(FileNotFoundError):
                os.replace(picture_path(Path(window.trace)), picture_path(self._folder / relative))
        analysis = None if window.analysis is None else zlib.compress(msgspec.json.encode(window.analysis))
        with self._connect() as database:
            cursor = database.execute(
                "INSERT INTO windows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    *(window.summary.closed_at, window.tenant, window.owner, window.workload, window.rank),
                    *(msgspec.json.encode(window.summary).decode(), analysis, relative and str(relative)),
                ),
            )
        return msgspec.structs.replace(
            window,
            summary=msgspec.structs.replace(window.summary, id=cursor.lastrowid),
            trace=str(self._folder / relative) if relative else None,
        )

    def get(self, window_id: int) -> StoredWindow | None:
        return next(iter(self._select("id = ?", (window_id,))), None)

    def picture(self, window: StoredWindow) -> bytes | None:
        """As JSON, which the daemon passes on unread."""
        try:
            return zlib.decompress(picture_path(Path(window.trace)).read_bytes()) if window.trace else None
        except (OSError, zlib.error):
            return None

    def history(self, workload: str, owner: str, limit: int, before: int | None = None) -> list[StoredWindow]:
        """The latest first. `before` is a window's id."""
        condition = "workload = ? AND owner = ? AND id < ? ORDER BY id DESC LIMIT ?"
        return self._select(condition, (workload, owner, _LARGEST_ID if before is None else before, limit))

    def workloads(self, limit: int) -> list[StoredWorkload]:
        """Those with a stored window, the latest first."""
        with self._connect() as database:
            rows = database.execute(
                "SELECT owner, workload, total, id, summary FROM windows JOIN ("
                "  SELECT max(id) AS id, count(*) AS total FROM windows GROUP BY workload, owner"
                ") USING (id) ORDER BY id DESC LIMIT ?",
                (limit,),
            ).fetchall()
        return [
            StoredWorkload(owner, name, total, _summary(summary, row_id))
            for owner, name, total, row_id, summary in rows
        ]

    def _select(self, condition: str, values: tuple[object, ...]) -> list[StoredWindow]:
        columns = "id, tenant, owner, workload, rank, summary, analysis, trace"
        with self._connect() as database:
            rows = database.execute(f"SELECT {columns} FROM windows WHERE {condition}", values).fetchall()
        return [
            StoredWindow(
                tenant=tenant,
                owner=owner,
                workload=workload,
                rank=rank,
                summary=_summary(summary, row_id),
                analysis=msgspec.json.decode(zlib.decompress(analysis), type=Analysis) if analysis else None,
                trace=str(self._folder / trace) if trace and (self._folder / trace).exists() else None,
            )
            for row_id, tenant, owner, workload, rank, summary, analysis, trace in rows
        ]

    def enforce_quota(self, *, max_bytes: int, trace_seconds: float, history_seconds: float) -> int:
        """Drop what is too old, then the oldest traces of whoever stores most. Gives the bytes left."""
        now = time.time()
        with self._connect() as database:
            database.execute("DELETE FROM windows WHERE closed_at < ?", (now - history_seconds,))
        traces: dict[str, list[tuple[float, int, Path]]] = {}
        sizes: dict[str, int] = {}
        for path in self._folder.glob(f"traces/*/*/*{TRACE_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                status, owner = path.stat(), path.parts[-3]
                if status.st_mtime < now - trace_seconds:
                    _remove_trace(path)
                else:
                    size = status.st_size + _picture_size(path)
                    traces.setdefault(owner, []).append((status.st_mtime, size, path))
                    sizes[owner] = sizes.get(owner, 0) + size
        for own in traces.values():
            own.sort(reverse=True)
        while sum(sizes.values()) > max_bytes:
            owner = max(sizes, key=sizes.__getitem__)
            _, size, path = traces[owner].pop()
            _remove_trace(path)
            sizes[owner] -= size
        return sum(sizes.values())


def _summary(text: str, window_id: int) -> WindowSummary:
    return msgspec.structs.replace(msgspec.json.decode(text, type=WindowSummary), id=window_id)


def _picture_size(trace: Path) -> int:
    try:
        return picture_path(trace).stat().st_size
    except FileNotFoundError:
        return 0


def _remove_trace(path: Path) -> None:
    picture_path(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # unless other traces are left there
        path.parent.rmdir()


def _file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100] or "_"
