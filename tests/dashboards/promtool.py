"""Plays a fleet's history to `promtool test rules`, a minute at a time."""

import json
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

from stepwatch.dashboards.generate import ALERTS, generate, rule_groups
from stepwatch.dashboards.settings import Settings
from stepwatch.records.snapshot import Snapshot
from tests.dashboards.snapshots import scraped
from tests.support.tools import require_tool

BY_NAME = {alert.name: alert for group in ALERTS.values() for alert in group}
_LINKED = {
    "fleet": ["owner"],
    "workload": ["owner", "workload"],
    "node": ["instance"],
    "health": ["instance"],
}


def firing(name, description, **labels):
    return f"Stepwatch{name}", description, labels


def check(*phases, alerts=None, values=None, settings=None, target=None):
    """Each phase is its minutes, then a snapshot for each of node-0, node-1, ... or a dict of raw series.

    `alerts` has everything that fires at a minute. `values` has, for a minute, queries and their results.
    """
    settings = settings or Settings()
    test = {
        "interval": "1m",
        "input_series": _input_series(phases, target or {}),
        "alert_rule_test": [
            {
                "eval_time": f"{minute}m",
                "alertname": name,
                "exp_alerts": [_expected(*each, settings) for each in expected if each[0] == name],
            }
            for minute, expected in (alerts or {}).items()
            for name in BY_NAME.keys() | {each[0] for each in expected}
        ],
        "promql_expr_test": [
            {
                "eval_time": f"{minute}m",
                "expr": f"round(1000 * ({query}))",
                "exp_samples": [{"labels": key, "value": round(1000 * value)} for key, value in rows.items()],
            }
            for minute, queries in (values or {}).items()
            for query, rows in queries.items()
        ],
    }
    order = [group["name"] for group in rule_groups(settings)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.yml").write_text(generate(settings)["rules.yml"])
        plan = {"rule_files": ["rules.yml"], "group_eval_order": order, "tests": [test]}
        Path(folder, "test.yml").write_text(json.dumps(plan))
        command = [require_tool("promtool"), "test", "rules", "test.yml"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def _input_series(phases, target):
    spans = []
    for minutes, *nodes in phases:
        series = {}
        for number, node in enumerate(nodes):
            labels = {"instance": f"node-{number}", "job": "gpus", **target}
            series |= scraped(node, **labels) if isinstance(node, Snapshot) else node
        spans.append((minutes, series))

    def values(name):
        for minutes, series in spans:
            if name in series:
                yield from [series[name]] * minutes
            else:
                yield from ["stale", *["_"] * (minutes - 1)]

    names = sorted({name for _, series in spans for name in series})
    return [{"series": name, "values": " ".join(values(name))} for name in names]


def _expected(name, description, labels, settings):
    alert = BY_NAME[name]
    linked = [*settings.keep_labels, *_LINKED[alert.dashboard]]
    query = {"from": "now-3h", "to": "now"} | {f"var-{key}": labels[key] for key in linked if key in labels}
    board = f"{settings.grafana_url}/d/stepwatch-{alert.dashboard}"
    return {
        "exp_labels": {"severity": alert.severity, **labels},
        "exp_annotations": {
            "summary": alert.summary,
            "description": description,
            "dashboard_url": f"{board}?{urllib.parse.urlencode(query)}",
            "runbook_url": f"{settings.runbook_url}#{name.lower()}",
        },
    }
