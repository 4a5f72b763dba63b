"""Windows to put in a store before a daemon starts on it."""

import contextlib
import sqlite3
import time

from stepwatch.daemon.store.windows import StoredWindow
from stepwatch.records.snapshot import WindowSummary


def stored(outcome="ok", detail="", **fields):
    summary = WindowSummary(
        closed_at=time.time(), first_step=9, reason="first", outcome=outcome, detail=detail
    )
    return StoredWindow(tenant="0", owner="lab", workload="..", rank=0, summary=summary, **fields)


def suspensions(node):
    with contextlib.closing(sqlite3.connect(node.state_dir / "stepwatch.sqlite", timeout=30)) as database:
        return database.execute("SELECT workload, reason FROM suspensions").fetchall()
