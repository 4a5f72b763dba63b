"""Every metric. The exposition, the reference page, the rules and the dashboards all come from here."""

import time
from typing import Any

from stepwatch.exporters import device_metrics, efficiency_metrics, workload_metrics
from stepwatch.exporters.metric import Group, Metric
from stepwatch.model import Health
from stepwatch.readings import Source

_TITLE = "Stepwatch's own health"

health: Group[Health] = Group(_TITLE, (), lambda s: [((), s.health)])
health.add("build_info", "The daemon's release.", lambda h: {h.version: 1}, "version")
health.field("start_timestamp_seconds", "started_at", "When the daemon started.")
health.field("overhead_budget_ratio", "overhead_budget", "The overhead_budget setting.")
health.add(
    "daemon_cpu_seconds_total", "CPU time, with its children.", lambda h: h.usage and h.usage.cpu_seconds
)
health.add("daemon_memory_bytes", "Memory, with its children.", lambda h: h.usage and h.usage.memory_bytes)
health.add("errors_total", "Faults of the analyser, scheduler or store.", lambda h: h.errors, "part")
health.add("refusals_total", "Requests over the socket that were refused.", lambda h: h.refusals, "reason")
health.field("stored_trace_bytes", "stored_trace_bytes", "Disk space that traces use.")

sources: Group[Source] = Group(_TITLE, ("source",), lambda s: (((each.name,), each) for each in s.sources))
sources.field(
    "source_up", "up", "Whether a source of readings (nvml, dcmi, cpu, host, kubelet, slurm) works."
)
sources.add(
    "source_down_info",
    "1, with the reason, while it does not.",
    lambda s: {} if s.up else {s.reason: 1},
    "reason",
)
sources.field("source_errors_total", "errors", "Failed readings.")
sources.field("source_rejected_readings_total", "rejected_readings", "Absurd values that were dropped.")
sources.add(
    "sample_age_seconds",
    "Time since the source's last good reading.",
    lambda s: None if s.sampled_at is None else time.monotonic() - s.sampled_at,
)

GROUPS: tuple[Group[Any], ...] = (
    device_metrics.devices,
    device_metrics.holders,
    device_metrics.host,
    workload_metrics.steps,
    workload_metrics.stacks,
    workload_metrics.ledger,
    workload_metrics.verdicts,
    workload_metrics.resources,
    workload_metrics.allocators,
    workload_metrics.windows,
    workload_metrics.analyses,
    workload_metrics.kernels,
    efficiency_metrics.limits,
    efficiency_metrics.work,
    health,
    sources,
)
METRICS: dict[str, Metric] = {metric.name: metric for group in GROUPS for metric in group.metrics}
