"""The first release, taken from git's history, beside this one."""

import itertools
import json
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from stepwatch.daemon.store.database import FORMAT_VERSION, Database
from tests.support.http_clients import bearer, fetch
from tests.support.loops import set_trouble
from tests.support.processes import STEPWATCH, calling, line_of
from tests.support.tools import ROOT, missing, require_tool

COMMIT = "4be48e3"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which `python -m stepwatch` is that release."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run([require_tool("git"), "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"commit {COMMIT}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": folder, "STEPWATCH_OUTSIDE_SAMPLING": "", "STEPWATCH_PCI_DIR": ""}  # it lacks these


def is_within(old, new):
    """Later releases only add fields."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def migrate_until_killed(state_dir):
    """Kill the migration at each of its statements in turn, and leave the last one half done."""
    path, connect = Path(state_dir, "stepwatch.sqlite"), sqlite3.connect

    def doomed(name, **options):
        connection = connect(name, **options)
        if name == path:
            connection.execute("PRAGMA cache_size = 1")  # so that changes reach the file before their commit
            connection.set_trace_callback(count)
        return connection

    def count(statement):
        is_last = statement.strip() == f"PRAGMA user_version = {FORMAT_VERSION};"
        if is_last or (not statement.lstrip().startswith(("PRAGMA", "SELECT", "--")) and next(left) == 0):
            path.with_name("last").write_text("yes" * is_last)
            os.kill(os.getpid(), signal.SIGKILL)

    for kills in itertools.count():
        if os.fork() == 0:
            left, sqlite3.connect = itertools.count(kills, -1), doomed
            Database(path)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
        if path.with_name("last").read_text():
            break
    assert kills > 10 and Path(f"{path}-journal").exists() and not list(path.parent.glob("damaged-*"))


def test_its_state_folder_opens_whole_though_the_migration_is_killed(node, released):
    old = node.serve(env=released, wrapper=["env", "--chdir", node.folder], window_interval="200ms")
    peak = [
        "peak",
        "--device=cpu",
        "--only=fp32",
        "--seconds=0.01",
        "--force",
        f"--state-dir={node.state_dir}",
    ]
    assert node.command(*peak, env=released).returncode == 0
    job = node.train("deterministic", 10**9, env=released)
    job.wait_for(lambda: len(old.good_windows()) >= 2, "two windows")
    node.script(f"die {signal.SIGKILL:d}", "draft").replace(node.folder / "inside")
    job.finish(-signal.SIGKILL)
    old.wait_for((node.state_dir / "holds.json").exists)
    token = {"Authorization": f"Bearer {(node.state_dir / 'token').read_text().strip()}"}
    ids = [window["id"] for window in old.good_windows()]
    paths = [f"/{route}" for each in ids for route in (f"api/v1/windows/{each}", f"windows/{each}/trace")]
    before = [fetch(old.url, path, token).body for path in paths]
    peaks = old.wait_for(lambda: old.samples("stepwatch_device_peak_flops_per_second"))
    old.stop()
    node.start(calling(migrate_until_killed, node.state_dir)).finish()

    new = node.serve()
    after = [fetch(new.url, path, token).body for path in paths]
    assert bearer(new) == token
    assert after[1::2] == before[1::2]
    assert is_within(list(map(json.loads, before[::2])), list(map(json.loads, after[::2])))
    assert b'"lanes"' in fetch(new.url, f"/windows/{ids[0]}", token).body  # its timeline
    assert new.samples("stepwatch_device_peak_flops_per_second") == peaks
    trace = min(node.state_dir.glob("traces/*/train/*.gz"))
    assert node.json("analyze", trace)["cause"] == json.loads(before[0])["analysis"]["cause"]
    node.train("deterministic", 10**9)
    new.wait_for(lambda: new.workload().get("windows_off") == "died_in_window")


def test_its_agent_in_a_running_job_works_with_this_daemon(node, released):
    old = node.serve(env=released, wrapper=["env", "--chdir", node.folder])
    set_trouble(node, "input")
    script = node.job("troubled")
    job = node.start([*STEPWATCH, "run", "--", sys.executable, script], released).favour()
    job.wait_for(lambda: old.workload().get("steps"), "steps")
    old.stop()

    new = node.serve()
    job.wait_for(lambda: new.good_windows() and new.workload()["cause"] == "input", "a window and a verdict")
    assert new.workload()["findings"][0]["where"] == line_of(script, "the input line")
    assert node.json("profile")["cause"] == "input"
    job.wait_for(lambda: node.json("status", env=released)["workloads"][0]["cause"] == "input")
    job.kill()
    new.wait_for(lambda: [run["ending"] for run in new.ask({"type": "runs"})["runs"]] == ["killed"])
