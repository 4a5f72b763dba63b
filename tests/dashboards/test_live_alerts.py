"""From a training process to a webhook, with nothing standing in."""

import subprocess

from tests.dashboards.alertmanager import running_alertmanager
from tests.dashboards.promtool import BY_NAME
from tests.support.loops import set_trouble, start_loop
from tests.support.processes import line_of
from tests.support.prometheus import Prometheus
from tests.support.tools import require_tool


def test_a_slow_loader_reaches_the_webhook_and_resolves(node):
    config = node.script('interval = "500ms"\nunderused_for = "4s"\nlost_above = 0.6', "monitoring.toml")
    assert node.command("generate", "--config", config, "--out", "out").returncode == 0
    daemon = node.serve(window_interval="1h")
    set_trouble(node, "input", "starved")
    # Slow enough to outweigh the arithmetic on a loaded machine too.
    starved = node.train("troubled", 0.7, name="starved")
    start_loop(node, name="healthy")
    with running_alertmanager(node) as manager:
        prometheus = Prometheus(
            node,
            [daemon],
            rule_files=[str(node.folder / "out" / "rules.yml")],
            alerting={"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
        )

        def notified(status):
            return [alert for alert in manager.received if alert["status"] == status]

        (alert, *_) = starved.wait_for(lambda: notified("firing"), "an alert")
        where = line_of(node.folder / "starved.py", "input line")
        expected = {"alertname": "StepwatchWorkloadUnderutilized", "cause": "input", "where": where}
        assert expected.items() <= alert["labels"].items()
        assert alert["annotations"]["description"].endswith(f"for 4s, mostly to input, at {where}.")
        prometheus.wait_for(
            'workload_cause:stepwatch_devices:sum{workload="healthy", part="useful"} offset 5s'
        )

        set_trouble(node, "", "starved")
        starved.wait_for(lambda: notified("resolved"), "the alert to resolve")

    assert {alert["labels"].get("workload") for alert in manager.received} == {"starved"}
    assert prometheus.query('last_over_time(ALERTS{workload="healthy", alertstate="firing"}[1h])') == []
    rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert [rule["lastError"] for rule in rules if rule["health"] == "err"] == []
    first_row = node.command("report", "--prometheus", prometheus.url).stdout.splitlines()[1].split()
    assert (first_row[1], *first_row[-2:]) == ("starved", "input", where)


def test_causes_inhibit_their_own_effects_and_only_critical_alerts_page(node):
    expected = {
        ("Straggler", "a"): ("active", "channel"),
        ("WorkloadUnderutilized", "a"): ("suppressed", "channel"),
        ("WorkloadUnderutilized", "b"): ("active", "channel"),
        ("WorkloadHung", "c"): ("active", "pager"),
        ("WorkloadStalled", "c"): ("suppressed", "channel"),
        ("WorkloadIdle", "d"): ("active", "nobody"),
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
