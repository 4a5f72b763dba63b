"""From a training process to a webhook, with nothing standing in."""

import re
import subprocess

import pytest

from tests.dashboards.alertmanager import running_alertmanager
from tests.dashboards.promtool import BY_NAME
from tests.support.loops import start_loop
from tests.support.processes import line_of
from tests.support.servers.object_store import ObjectStore
from tests.support.servers.prometheus import Prometheus
from tests.support.tools import require_tool

SETTINGS = """
interval = "1s"
underused_for = "6s"
keep_firing_for = "3s"
lost_above = 0.6
restarts_above = 1
throughput_below = 0.01
archive_url = "%s"
"""


@pytest.mark.timeout(420)
def test_idle_validation_and_a_crash_loop_each_arrive_once_with_line_advice_and_report(node):
    store = ObjectStore(node)
    config = node.script(SETTINGS % store.url, "monitoring.toml")
    assert node.command("generate", "--config", config, "--out", "out").returncode == 0
    daemon = node.serve(**store.settings, env=store.env, archive_interval="1s", window_interval="1h")
    idler = node.fork("validates", name="idler")
    start_loop(node, name="healthy")
    with running_alertmanager(node) as manager:
        prometheus = Prometheus(
            node,
            [daemon],
            rule_files=[str(node.folder / "out" / "rules.yml")],
            alerting={"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
        )

        def notified(workload, status="firing"):
            return [
                a
                for a in manager.received
                if (a["labels"].get("workload"), a["status"]) == (workload, status)
            ]

        for _ in range(2):
            node.train("validates", "crash", name="crasher").finish(1)
        expected = {
            "idler": ("StepwatchWorkloadUnderutilized", "host_code", "idle line"),
            "crasher": ("StepwatchJobRestarting", "ValueError", "failing line"),
        }
        advice = {}
        for workload, (name, cause, marker) in expected.items():
            (alert, *_) = idler.wait_for(lambda w=workload: notified(w), f"an alert on {workload}")
            notes, where = alert["annotations"], line_of(node.folder / f"{workload}.py", marker)
            assert (alert["labels"]["alertname"], notes["cause"], notes["where"]) == (name, cause, where)
            assert notes["description"].endswith(f"at {where}.")
            idler.wait_for(
                lambda n=notes: n["where"].encode() in (store.open(n["report_url"]) or b""), "the report"
            )
            advice[workload] = notes["advice"]
        # The number of threads follows the share that is lost, which may have moved since the alert.
        sent, present = (
            re.sub(r"(a|\d+) background threads?", "threads", each)
            for each in (advice["idler"], daemon.workload("idler")["findings"][0]["advice"])
        )
        assert sent == present
        assert advice["crasher"].startswith("Stop the job until its error is mended")

        (node.folder / "mended").touch()
        idler.wait_for(lambda: notified("idler", "resolved"), "the alert to resolve")

    # Other tests can crowd the healthy job off the cores, and then its alert is right.
    firings = [
        alert
        for alert in manager.received
        if alert["status"] == "firing" and alert["annotations"].get("fix") != "cpu_limit"
    ]
    assert sorted(alert["labels"].get("workload") for alert in firings) == ["crasher", "idler"], firings
    assert prometheus.query(
        'workload_cause:stepwatch_devices:sum{workload="healthy", part="useful"} offset 7s'
    )
    assert "Evaluating rule failed" not in prometheus.process.output
    assert "Expanding alert template failed" not in prometheus.process.output
    assert "\nblocking_call " in node.command("report", "--prometheus", prometheus.url, "--by", "fix").stdout


def test_causes_inhibit_their_own_effects_and_only_critical_alerts_page(node):
    expected = {
        ("Straggler", "a"): ("active", "channel"),
        ("WorkloadUnderutilized", "a"): ("suppressed", "channel"),
        ("WorkloadUnderutilized", "b"): ("active", "channel"),
        ("WorkloadHung", "c"): ("active", "pager"),
        ("WorkloadStalled", "c"): ("suppressed", "channel"),
        ("MemoryNearlyFull", "d"): ("active", "nobody"),
    }
    with running_alertmanager(node) as manager:
        for name, workload in expected:
            labels = [
                f"workload={workload}",
                "owner=vision",
                f"severity={BY_NAME[f'Stepwatch{name}'].severity}",
            ]
            command = [require_tool("amtool"), f"--alertmanager.url=http://{manager.address}", "alert", "add"]
            subprocess.run([*command, f"Stepwatch{name}", *labels], check=True)

        def routed():
            return {
                (alert["labels"]["alertname"].removeprefix("Stepwatch"), alert["labels"]["workload"]): (
                    alert["status"]["state"],
                    alert["receivers"][0]["name"],
                )
                for alert in manager.alerts()
            }

        manager.process.wait_for(lambda: routed() == expected, f"the routes {expected}")
