import contextlib
import os
import sqlite3
import time

import pytest

from stepwatch.daemon.store import FORMAT_VERSION, Store, StoredWindow, StoreError
from stepwatch.model import WindowSummary

KEEP_ALL = {"max_bytes": 10**9, "trace_seconds": 10**9, "history_seconds": 10**9}


def add(store, *, owner="team-a", workload="train", age=0):
    trace = store.scratch_folder() / "trace"
    trace.write_bytes(b"x" * 100)
    os.utime(trace, (time.time() - age,) * 2)
    summary = WindowSummary(closed_at=time.time() - age, first_step=8, reason="first", outcome="ok")
    return store.add(
        StoredWindow(tenant="0:", owner=owner, workload=workload, rank=0, summary=summary, trace=str(trace))
    )


def test_windows_survive_a_restart_and_names_cannot_leave_the_folder(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        window = add(store, workload="../../x")
        half_written = store.scratch_folder()
    assert Store(tmp_path).get(window.summary.id) == window
    assert window.trace.startswith(str(tmp_path / "traces" / "team-a" / "______x" / "rank0."))
    assert not half_written.exists()


def test_the_quota_takes_the_oldest_traces_of_whoever_stores_most(tmp_path):
    store = Store(tmp_path)
    windows = [add(store, owner="team-b", age=50), *(add(store, age=age) for age in (30, 20, 10))]
    assert store.enforce_quota(**KEEP_ALL | {"max_bytes": 250}) == 200
    assert [store.get(window.summary.id).trace is not None for window in windows] == [
        True,
        False,
        False,
        True,
    ]


def test_traces_and_summaries_expire_by_their_own_ages(tmp_path):
    store = Store(tmp_path)
    ancient, old, new = (add(store, age=age).summary.id for age in (5000, 500, 5))
    store.enforce_quota(**KEEP_ALL | {"trace_seconds": 100, "history_seconds": 1000})
    assert store.get(ancient) is None
    assert store.get(old).trace is None
    assert store.get(new).trace is not None


def test_a_later_format_is_refused_and_left_as_it_is(tmp_path):
    Store(tmp_path).close()
    with contextlib.closing(sqlite3.connect(tmp_path / "stepwatch.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (tmp_path / "stepwatch.sqlite").read_bytes()
    with pytest.raises(StoreError, match="later Stepwatch"):
        Store(tmp_path)
    assert (tmp_path / "stepwatch.sqlite").read_bytes() == before


def test_a_damaged_database_is_set_aside(tmp_path):
    (tmp_path / "stepwatch.sqlite").write_bytes(b"not a database" * 100)
    assert add(Store(tmp_path)).summary.id == 1
    (aside,) = tmp_path.glob("damaged-*.sqlite")
    assert aside.read_bytes() == b"not a database" * 100
