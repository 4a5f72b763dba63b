"""The rule file."""

from typing import Any

from stepwatch.dashboards import allocation_alerts, hardware_alerts, health_alerts, workload_alerts
from stepwatch.dashboards.promql import duration, expand
from stepwatch.dashboards.recording import records
from stepwatch.dashboards.settings import Settings

ALERTS = {
    "workloads": workload_alerts.ALERTS,
    "allocations": allocation_alerts.ALERTS,
    "hardware": hardware_alerts.ALERTS,
    "health": health_alerts.ALERTS,
}


def rule_groups(settings: Settings) -> list[dict[str, Any]]:
    recorded = [
        {"record": record.name, "expr": expand(record.query, settings)}
        | ({"labels": record.labels} if record.labels else {})
        for record in records(settings)
    ]
    groups = {"recording": recorded} | {
        name: [alert.rule(settings) for alert in alerts] for name, alerts in ALERTS.items()
    }
    return [
        {"name": f"stepwatch-{name}", "interval": duration(settings.interval), "rules": rules}
        for name, rules in groups.items()
    ]
