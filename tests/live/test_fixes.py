"""The real daemon names the fix and the line of a planted fault, and not for its mended twin."""

import contextlib
import sys

import pytest

from tests.live import fix_jobs
from tests.support.cgroups import cpu_quota
from tests.support.processes import STEPWATCH
from tests.support.tools import ROOT
from tests.support.torchrun import two_ranks


def fixes_of(workload):
    return {finding["fix"]: finding for finding in workload.get("findings", ())}


def await_fix(daemon, job, name, fault, fix, words):
    """The wording rests on stack samples too, so it may come right a little later than the fix."""
    found = {}

    def named():
        found.update(fixes_of(daemon.workload(name)).get(fix, {}))
        is_at_the_line = found and found["where"] in fix_jobs.guilty_lines(fault)
        return is_at_the_line and words in found["evidence"] + found["advice"] and found

    return job.wait_for(named, lambda: f"{fix} at the line of {fault}, with {words!r}, and not {found}")


def has_steady_verdict(workload):
    return workload.get("windows") and workload["cause"] != "unknown" and workload["seconds"] >= 2


@pytest.mark.parametrize(
    ("fault", "family", "fix", "words"),
    [
        ("slow_storage", "mlp", "slow_storage", "download() of fix_jobs.py"),
        ("slow_storage_in_workers", "convnet", "slow_storage", "need no more cores"),
        ("cheaper_samples", "mlp", "cheaper_samples", "decode() of fix_jobs.py"),
        ("persistent_workers", "convnet", "persistent_workers", "persistent_workers=True"),
        ("prefetch", "mlp", "prefetch", "background thread"),
        ("blocking_call", "convnet", "blocking_call", "background thread"),
        ("gil_contention", "mlp", "gil_contention", "another process"),
        ("anomaly_detection", "convnet", "anomaly_detection", "set_detect_anomaly"),
        ("too_many_threads", "mlp", "too_many_threads", "OMP_NUM_THREADS="),
        ("recompiles", "convnet", "recompiles", "TORCH_LOGS=recompiles"),
    ],
)
def test_the_fault_gets_its_fix_and_its_twin_does_not(node, fault, family, fix, words):
    daemon = node.serve(verdict_span="4s")
    job = node.run(fix_jobs.run, fault, family, name="faulty")
    if fault != "too_many_threads":  # which would take every core from its daemon
        job.favour()
    await_fix(daemon, job, "faulty", fault, fix, words)
    job.kill()

    twin = node.run(fix_jobs.run, fault, family, True, name="twin")
    twin.wait_for(lambda: has_steady_verdict(daemon.workload("twin")), "the twin's verdict")
    assert fix not in fixes_of(daemon.workload("twin"))


def test_the_heavier_stage_of_a_real_pipeline_is_named(node):
    daemon = node.serve(window_interval="2s", verdict_span="4s")
    command = sys.executable, *two_ranks(), ROOT / "tests/live/rank_jobs.py", "pipeline_imbalance", "mlp"
    job = node.start([*STEPWATCH, "run", "--", *command], {"GLOO_SOCKET_IFNAME": "lo"})
    finding = job.wait_for(
        lambda: fixes_of(daemon.workload(rank=0)).get("pipeline_imbalance"), "the fix", 150
    )
    assert finding["advice"].startswith("The stage of rank 1 has more work")


def test_a_spent_quota_is_told_from_slow_code(node):
    daemon = node.serve()
    with cpu_quota(0.15) as enter, contextlib.closing(node):
        job = node.run(fix_jobs.run, "cpu_limit", "mlp")
        job.wait_for_output("step")
        with open(enter[-1], "w") as members:
            members.write(str(job.pid))
        finding = await_fix(daemon, job, "train", "cpu_limit", "cpu_limit", "0.15 cores")
    assert "CPU limit" in finding["advice"]
