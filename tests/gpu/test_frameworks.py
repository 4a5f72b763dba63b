"""Unchanged training programs on a real GPU, all at once, with one daemon."""

import re
import sys
import time
from pathlib import Path

import pytest

from tests.support.processes import QUICK, STEPWATCH, new_node
from tests.support.waiting import wait_for

JOBS = Path(__file__).parent / "jobs"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=1", "--master-addr=127.0.0.1"]
PROGRAMS = {
    **{name: [JOBS / f"{name}.py"] for name in ("plain", "hugging_face", "lightning_module", "yolo11")},
    **{
        kind: [*TORCHRUN, f"--master-port={port}", JOBS / "sharded.py", kind]
        for port, kind in enumerate(("ddp", "fsdp", "deepspeed"), 29711)
    },
}
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def run(request):
    chosen = [
        item.callspec.params["name"]
        for item in request.session.items
        if "run" in item.fixturenames and item.module is request.module
    ]
    with new_node() as node:
        daemon = node.serve(sample_interval="500ms", window_interval="2s", keep_ended="1h")
        jobs = {
            name: node.start([*STEPWATCH, "run", "--name", name, "--", sys.executable, *arguments])
            for name, arguments in PROGRAMS.items()
            if name in chosen
        }

        deadline = time.monotonic() + 120

        def all_ended():
            for name in jobs:
                if len(daemon.good_windows(name)) >= 3 or time.monotonic() > deadline:
                    (node.folder / f"stop-{name}").touch()
            states = {series.labels["state"] for series in daemon.samples("stepwatch_workload_state")}
            return states == {"ended"} and all(job.popen.poll() is not None for job in jobs.values())

        wait_for(all_ended, lambda: daemon.output, timeout=180)
        yield daemon, jobs


@pytest.mark.parametrize("name", PROGRAMS)
def test_steps_and_windows_reach_the_metrics(run, name):
    daemon, jobs = run
    own_count = int(re.search(r"own count: (\d+)", jobs[name].finish())[1])
    workload = daemon.workload(name)
    windows = [
        (window["outcome"], window["detail"], window["kernel_count"]) for window in workload["windows"]
    ]
    print(f"\n{name}: {own_count} steps, {workload['cause']}; windows {windows}")

    assert daemon.value("stepwatch_steps_total", workload=name) == own_count
    assert daemon.value("stepwatch_step_seconds", workload=name) > 0
    assert daemon.value("stepwatch_samples_total", workload=name) > own_count
    assert daemon.value("stepwatch_windows_total", workload=name, outcome="ok") >= 3
    assert daemon.value("stepwatch_window_kernels", workload=name) > 0
    assert daemon.value("stepwatch_allocator_peak_bytes", workload=name) > 0
    assert workload["device_uuid"] in [device["uuid"] for device in daemon.status()["devices"]]


def test_at_the_defaults_each_framework_gives_steps_a_good_window_and_a_verdict(node):
    daemon, names = (
        node.serve(**dict.fromkeys(QUICK)),
        ("plain", "hugging_face", "lightning_module", "yolo11"),
    )
    for name in names:
        job = node.train(JOBS / f"{name}.py", name=name)

        def verdict(name=name):
            good = daemon.value("stepwatch_windows_total", workload=name, outcome="ok")
            causes = [each.labels for each in daemon.samples("stepwatch_verdict_info", workload=name)]
            return good and causes and causes[0]["cause"] != "unknown" and causes[0]

        print(f"\n{name}:", job.wait_for(verdict, "a verdict"), daemon.workload(name)["windows"])
        assert daemon.value("stepwatch_steps_total", workload=name) > 0
        assert daemon.value("stepwatch_window_kernels", workload=name) > 0
        (node.folder / f"stop-{name}").touch()
        job.finish()
