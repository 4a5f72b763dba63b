"""The real daemon, a real training process and a real Prometheus."""

import gzip
import json
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.support.loops import set_trouble, start_loop
from tests.support.losses import assert_same_losses
from tests.support.processes import line_of
from tests.support.servers.prometheus import Prometheus, check_metrics


def test_prometheus_sees_steps_windows_and_the_cause(node):
    daemon = node.serve()
    prometheus = Prometheus(node, [daemon])
    job = start_loop(node, "input", fresh=True).favour()
    job.wait_for(lambda: prometheus.query('stepwatch_windows_total{workload="train",outcome="ok"} >= 3'))

    where = line_of(node.folder / "train.py", "input line")
    for query in (
        'rate(stepwatch_steps_total{workload="train",rank="0"}[5s]) > 0',
        "histogram_quantile(0.5, stepwatch_step_duration_seconds_bucket) > 0.05",
        "abs(stepwatch_samples_per_second / stepwatch_micro_batches_per_second - 256) < 0.01",
        f'stepwatch_verdict_info{{cause="input",where="{where}"}}',
        "stepwatch_overhead_seconds_total > stepwatch_budgeted_overhead_seconds_total > 0",
        "stepwatch_workload_host_memory_bytes > 1e8",
        "stepwatch_device_utilization_ratio and on (uuid) stepwatch_workload_info",
    ):
        prometheus.wait_for(query)
    assert check_metrics(daemon.scrape()) == ""
    assert re.search(rf"input: \d+% of the time lost at {where}", node.command("status").stdout)

    set_trouble(node, "end")
    assert job.finish() == ""
    prometheus.wait_for('stepwatch_workload_state{state="ended"}')


def test_a_window_on_demand_is_stored_with_its_sections_and_gives_the_same_verdict_later(node):
    daemon = node.serve(window_interval="1h", overhead_budget="1e-9")
    job = node.fork("annotated")
    job.wait_for(lambda: daemon.workload().get("step_seconds"), "steps")

    live = node.json("profile", "train", "--steps=4", "--memory", "--shapes")
    assert live["steps"] >= 4
    assert {"forward", "encoder"} <= {section["name"] for section in live["sections"]}
    assert {row["name"]: row["calls"] for row in live["operators"]}["aten::addmm"] == 5  # with the warm-up
    assert live["memory"]["operators"]
    assert live["source"].endswith(".pt.trace.json.gz")
    later = node.json("analyze", live["source"])
    assert (later["cause"], later["ledger"]) == (live["cause"], live["ledger"])
    names = {
        event.get("name", "")
        for event in json.loads(gzip.decompress(Path(live["source"]).read_bytes()))["traceEvents"]
    }
    assert {"forward", "encoder"} <= names
    assert any(name.startswith("ProfilerStep#") for name in names)

    assert re.search(r"\n\nWindow #\d+, from step \d+: /\S+\.gz\n$", node.command("profile").stdout)
    wrong = node.command("profile", "trian")
    assert (wrong.returncode, wrong.stderr) == (
        2,
        "stepwatch: no workload is named trian; choose from: train\n",
    )
    assert "scheduled" not in {window["reason"] for window in daemon.workload()["windows"]}


def test_timers_only_gives_a_verdict_and_opens_no_window(node):
    daemon = node.serve("--timers-only", "--hide-lines")
    job = start_loop(node, "input").favour()
    job.wait_for(lambda: daemon.value("stepwatch_verdict_info", cause="input", where=""), "a verdict")
    job.wait_for(lambda: daemon.workload()["steps"] > 40)
    assert "train.py" not in daemon.scrape()
    assert daemon.value("stepwatch_windows_off", reason="timers_only") == 1
    assert "(timers_only). The daemon runs with timers_only." in node.command("profile").stderr
    assert daemon.workload()["windows"] == []


def test_the_job_outlives_an_absent_a_frozen_and_a_killed_daemon(node):
    job = start_loop(node, fresh=True)
    job.wait_for_output("no daemon answers")
    daemon = node.serve(window_interval="200ms")
    job.wait_for(daemon.good_windows, "a window")

    daemon.popen.send_signal(signal.SIGSTOP)
    set_trouble(node, "checkpoint")
    job.wait_for((node.folder / "model.pt").exists, "progress with a frozen daemon")
    set_trouble(node, "")
    daemon.popen.send_signal(signal.SIGCONT)
    before = daemon.workload()
    daemon.kill()

    daemon = node.serve()
    job.wait_for(daemon.good_windows, "a window with the new daemon")
    assert daemon.workload()["steps"] > before["steps"]
    assert daemon.ask({"type": "stored_window", "id": before["windows"][0]["id"]})["window"]["trace"]
    set_trouble(node, "end")
    assert len(job.finish().splitlines()) == 1


@pytest.mark.parametrize(
    ("limit", "words"),
    [({"analysis_timeout": "1ms"}, "analysis_timeout"), ({"analysis_memory": "16MiB"}, "")],
)
def test_an_analysis_past_its_limit_fails_only_that_window(node, limit, words):
    daemon = node.serve(**limit)
    job = start_loop(node, "input").favour()
    window = job.wait_for(lambda: daemon.workload().get("windows"), "a window")[0]
    assert window["outcome"] == "failed" and words in window["detail"]
    job.wait_for(
        lambda: (
            daemon.value("stepwatch_errors_total", part="analyser") and daemon.workload()["cause"] == "input"
        )
    )


def test_losses_are_bit_identical(node):
    assert_same_losses(node)


def test_steps_are_counted_with_no_torch_at_all(node):
    daemon = node.serve()
    node.start([sys.executable, node.job("explicit_steps"), 25, 0]).finish()
    daemon.wait_for(lambda: daemon.value("stepwatch_steps_total", workload="train") == 25)


def test_steps_longer_than_a_window_get_one_of_a_few_micro_batches(node):
    daemon = node.serve(window_length="500ms")
    job = node.fork("long_steps")
    (window, *_) = job.wait_for(daemon.good_windows, "a window")
    analysis = daemon.ask({"type": "stored_window", "id": window["id"]})["window"]["analysis"]
    assert {row["name"]: row["calls"] for row in analysis["operators"]}["aten::addmm"] <= 3
    assert analysis["step_seconds"] >= 0.6
