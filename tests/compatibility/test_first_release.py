"""The first release, taken from git's history, beside this one."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.http_clients import bearer, fetch
from tests.support.loops import set_trouble
from tests.support.processes import STEPWATCH, line_of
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
    return {"PYTHONPATH": folder, "STEPWATCH_OUTSIDE_SAMPLING": ""}  # it has no such setting


def is_within(old, new):
    """Later releases only add fields."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_its_state_folder_opens_whole(node, released):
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
    job = node.start([*STEPWATCH, "run", "--", sys.executable, script], released)
    job.wait_for(lambda: old.workload().get("steps"), "steps")
    old.stop()

    new = node.serve()
    job.wait_for(lambda: new.good_windows() and new.workload()["cause"] == "input", "a window and a verdict")
    assert new.workload()["findings"][0]["where"] == line_of(script, "the input line")
    assert node.json("profile")["cause"] == "input"
    assert node.json("status", env=released)["workloads"][0]["cause"] == "input"
