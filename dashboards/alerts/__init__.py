"""The alerts, in one module for each group of rules."""

from stepwatch.dashboards.alerts import allocations, hardware, health, workloads

# Each is a rule group. An alert is one entry in its module's `ALERTS`.
ALERTS = {
    "workloads": workloads.ALERTS,
    "allocations": allocations.ALERTS,
    "hardware": hardware.ALERTS,
    "health": health.ALERTS,
}
