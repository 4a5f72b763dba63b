"""Peaks, FLOP counts and the hand-over on a real GPU. `KEEP_WINDOWS=FOLDER` keeps what the tests record."""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path
from statistics import fmean

import pytest

from stepwatch.analysis.roofline.estimate import estimate
from stepwatch.daemon.store.peaks import StoredPeaks
from tests.support.processes import STEPWATCH, new_node
from tests.support.tools import require_tool

JOBS = Path(__file__).parent / "jobs"
LOOPS = ("transformer", "resnet", "mlp-tf32", "transformer-waiting")
PEAK_SECONDS = 2  # the default of --seconds
STEADY_SECONDS = 1.5
pytestmark = pytest.mark.timeout(100)


def keep(name, content):
    if folder := os.environ.get("KEEP_WINDOWS"):
        os.makedirs(folder, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy(content, Path(folder, name))
        else:
            Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture(scope="module")
def node():
    with new_node() as node:
        yield node


@pytest.fixture(scope="module")
def start(node):
    """All jobs import torch at once, and each leaves the GPU alone until its pipe is written to."""
    for name in ("plain", *LOOPS):
        os.mkfifo(node.folder / name)
    jobs = {loop: node.train(JOBS / "counted.py", loop, loop, name=loop) for loop in LOOPS}
    jobs["plain"] = node.start([sys.executable, JOBS / "plain_products.py", "plain"])

    def start(name, text=""):
        def deliver():
            try:
                pipe = os.open(node.folder / name, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:  # nobody reads it yet
                return False
            os.write(pipe, text.encode())
            os.close(pipe)
            return True

        jobs[name].wait_for(deliver, "its imports")
        return jobs[name]

    return start


@pytest.fixture
def daemon(node):
    daemon = node.serve(sample_interval="200ms", window_interval="1h")
    yield daemon
    daemon.stop()


def test_peak_is_within_5_percent_of_a_plain_loop(node, start):
    began = time.monotonic()
    command = ("peak", "--json", "--state-dir", node.state_dir)
    result = unforced = node.command(*command)
    if "is in use" in unforced.stderr:  # a failure, but the figures are still worth having
        result = node.command(*command, "--force")
    took = time.monotonic() - began
    assert result.returncode == 0, result.stderr
    keep("peak.json", result.stdout)
    [peaks] = json.loads(result.stdout)["devices"]
    sustained = peaks["sustained"]
    sizes = " ".join(f"{name}={rate['shape'][0]}" for name, rate in sustained.items())
    job = start("plain", f"{PEAK_SECONDS} {sizes}")
    job.popen.wait()
    plain = {name: int(rate) for name, rate in re.findall(r"(\w+) reaches (\d+)", job.output)}
    errors = {name: sustained[name]["per_second"] / rate - 1 for name, rate in plain.items()}

    print(f"\n{peaks['device_name']}: peak took {took:.0f} s, and skipped {peaks['skipped']}")
    print(
        f"{'TFLOP/s':12}{'burst':>8}{'sustained':>10}{'plain':>8}{'error':>8}"
        f"{'MHz':>6}{'W':>5}{'counters on':>12}{'tensor':>7}"
    )
    for name, rate in sustained.items():
        counted = peaks["calibration"].get(name, {"per_second": 0, "tensor_active": 0})
        print(
            f"{name:12}{peaks['burst'][name]['per_second'] / 1e12:8.1f}{rate['per_second'] / 1e12:10.1f}"
            f"{plain.get(name, 0) / 1e12:8.1f}{errors.get(name, 0):+8.1%}"
            f"{(rate['clock_hertz'] or 0) / 1e6:6.0f}{rate['power_watts'] or 0:5.0f}"
            f"{counted['per_second'] / 1e12:12.1f}{counted['tensor_active'] or 0:7.0%}"
        )
    print(
        "GB/s:",
        ", ".join(f"{link} {rate['per_second'] / 1e9:.0f}" for link, rate in peaks["bandwidth"].items()),
    )
    assert plain.keys() == sustained.keys(), job.output
    assert all(abs(error) < 0.05 for error in errors.values()), errors
    assert all(peaks["burst"][name]["per_second"] > 0.95 * rate for name, rate in plain.items())
    assert all("compute capability" in why for why in peaks["skipped"].values())
    assert peaks["bandwidth"]["l2"]["per_second"] > peaks["bandwidth"]["dram"]["per_second"]
    assert unforced.returncode == 0, unforced.stderr
    assert took < 120


@pytest.mark.parametrize("loop", LOOPS)
def test_counted_flops_match_torchs_counter_and_the_estimate_is_near(node, daemon, start, loop):
    job = start(loop)
    try:
        expected = int(job.wait_for_output(r"counts (\d+) FLOPs")[1])
        job.wait_for(lambda: is_steady(daemon.workload(loop)), "steady steps", timeout=30)
        analysis = node.json("profile", loop, "--shapes")
        readings = readings_between_windows(daemon)
        step_seconds = daemon.workload(loop)["step_seconds"]
        keep(f"{loop}.metrics.txt", daemon.scrape())
        refusal = node.command("peak", "--no-save", "--only", "fp32") if loop == LOOPS[-1] else None
    finally:
        job.kill()
    keep(f"{loop}.json", {"analysis": analysis, "expected": expected, "readings": readings})
    keep(f"{loop}.trace.json.gz", Path(analysis["source"]))

    flops = analysis["flops"]
    assert flops and flops["per_step"], (flops, analysis["notes"])
    counted = flops["per_step"] / step_seconds
    print(
        f"\n{loop:20} GFLOP a step {flops['per_step'] / 1e9:.1f}, by torch {expected / 1e9:.1f} "
        f"({flops['per_step'] / expected - 1:+.2%}); uncounted {flops['uncounted_ratio']:.1%}; TFLOP/s "
        f"{counted / 1e12:.1f} now, {flops['per_second'] / 1e12:.1f} by the window; "
        f"MFU {flops['mfu_ratio'] or 0:.1%}"
    )
    errors = estimate_errors(node, readings, next(iter(flops["by_arithmetic"])), counted)
    print(f"{'':20} the estimate's error:", ", ".join(f"{error:+.1%} ({by})" for by, error in errors.items()))
    assert flops["per_step"] == pytest.approx(expected, rel=0.02)
    assert refusal is None or "is in use" in refusal.stderr
    if not errors:
        pytest.skip("this device reports no tensor activity")
    assert min(map(abs, errors.values())) < 0.35


def is_steady(workload):
    return workload.get("step_seconds") and workload["steps"] * workload["step_seconds"] > STEADY_SECONDS


def readings_between_windows(daemon):
    """Long enough for the mean step time to forget the window."""
    readings = []
    for _ in range(11):
        time.sleep(0.2)
        readings.append(daemon.status()["devices"][0])
    return readings[2:]


def estimate_errors(node, readings, arithmetic, counted):
    stored = StoredPeaks(node.state_dir).by_uuid().get(readings[0]["uuid"])
    errors = {}
    for peaks in (stored, None):
        estimates = [
            estimate(each["tensor_active"], each["sm_clock_hertz"], each["model"], peaks, arithmetic)
            for each in readings
            if each["tensor_active"] is not None
        ]
        if estimates and all(estimates):
            errors[estimates[0].source] = fmean(each.flops_per_second for each in estimates) / counted - 1
    return errors


def test_ncu_captures_just_the_handed_over_steps_and_analyze_draws_their_roofline():
    ncu = [require_tool("ncu"), "--profile-from-start", "off", "--clock-control", "none", "--set", "roofline"]
    output = [
        "--section",
        "Occupancy",
        "--csv",
        "--page",
        "raw",
        "--log-file",
        "kernels.csv",
        "--export",
        "kernels",
    ]
    with new_node() as node:
        command = [*STEPWATCH, "run", "--", *ncu, *output, sys.executable, JOBS / "marked_steps.py"]
        job = node.start(command, env={"STEPWATCH_HANDOVER": "20:2"})
        job.popen.wait()
        for path in node.folder.glob("kernels.*"):
            keep(path.name, path)
        job.finish()
        text = node.command("analyze", "kernels.csv")
        print(f"\n{text.stdout}{text.stderr}")
        analysis = node.json("analyze", "kernels.csv")
        keep("kernels.json", analysis)
        page = node.command("analyze", "kernels.csv", "--html", "kernels.html")

        def calls(word):
            return sum(kernel["calls"] for kernel in analysis["kernels"] if word in kernel["name"])

        assert (calls("sin_kernel"), calls("cos_kernel")) == (2, 0)
        entries = analysis["roofline"]["entries"]
        products = [entry for entry in entries if entry["arithmetic"] == "tensor_bf16"]
        done = sum(entry["flops_per_second"] * entry["seconds"] for entry in products)
        assert done == pytest.approx(2 * 2 * 2 * 4096**3, rel=0.1)  # two steps of two products
        assert {entry["bound"] for entry in products} == {"compute"}
        assert all(entry["roof_ratio"] and entry["occupancy_ratio"] for entry in entries)
        assert page.returncode == 0, page.stderr
        keep("kernels.html", node.folder / "kernels.html")
        assert "roofline" in (node.folder / "kernels.html").read_text().lower()
