"""Alerts from device counters, which need no agent. Each is one alert for an owner or a job."""

from stepwatch.dashboards.alerts.alert import HOLDER, WATCHED, Alert, each

_EMPTY = each(
    'workload_cause:stepwatch_devices:sum{@,cause="empty"}',
    ' No process at all is on {{ .Value | printf "%.0f" }}.',
)
_IN_GRACE = "on ($DEVICE, owner) holder:stepwatch_in_startup_grace:info"


def _nodes(devices: str) -> str:
    query = f"topk(3, count by (instance) (holder:stepwatch_holding:info{{@}} and on (uuid) {devices}))"
    return each(query, " {{ .Labels.instance }} has {{ .Value }}.", by="instance")


def _measured_for(span: str) -> str:
    """Absent is not idle: the device is read now, and was for most of the span."""
    return (
        "on ($DEVICE) (device:stepwatch_busy:ratio and "
        f"count_over_time(device:stepwatch_busy:ratio[${span}]) * $interval_seconds >= 0.8 * ${span}_seconds)"
    )


ALERTS = (
    Alert(
        name="StepwatchDevicesIdle",
        severity="warning",
        dashboard="fleet",
        summary="Allocated devices do nothing.",
        description=f"{HOLDER} holds {{{{ $value }}}} device(s) that have been idle for $idle_for.{_EMPTY}"
        + _nodes("device:stepwatch_busy:ratio < $idle_below"),
        query=f"""
            count by ($WORKLOAD) (
              group by ($DEVICE, $WORKLOAD) (holder:stepwatch_holding:info{{state=~"|starting"}})
              and on ($DEVICE, $WORKLOAD) holder:stepwatch_holding:info{{state=~"|starting"}} offset $idle_for
              and on ($DEVICE) max_over_time(device:stepwatch_busy:ratio[$idle_for]) < $idle_below
              and {_measured_for("idle_for")}
              unless {_IN_GRACE}
            )
            {WATCHED}""",
    ),
    # The whole span lies after the grace, or a long start would pull down the mean of a healthy job.
    # A device that has stopped altogether is left to the alert above.
    Alert(
        name="StepwatchDevicesUnderutilized",
        severity="warning",
        dashboard="fleet",
        summary="Devices of a job without the agent are little used.",
        description=f"""
            {HOLDER} has {{{{ $value }}}} device(s) whose mean utilisation over $underused_for is below
            {{{{ $utilization_below | humanizePercentage }}}}. Run the job with the agent to learn why."""
        + _nodes("avg_over_time(device:stepwatch_busy:ratio[$underused_for]) < $utilization_below"),
        query=f"""
            count by ($WORKLOAD) (
              holder:stepwatch_devices:share{{state=""}} == 1
              and holder:stepwatch_devices:share offset $underused_for == 1
              and on ($DEVICE) avg_over_time(device:stepwatch_busy:ratio[$underused_for]) < $utilization_below
              and on ($DEVICE) max_over_time(device:stepwatch_busy:ratio[$half_underused_for]) >= $idle_below
              and {_measured_for("underused_for")}
              unless {_IN_GRACE}
              unless {_IN_GRACE} offset $underused_for
            )
            {WATCHED}""",
    ),
    Alert(
        name="StepwatchDevicesBusyOnPaper",
        severity="warning",
        dashboard="fleet",
        summary="Devices show high utilisation but do little work.",
        description=f"""
            {HOLDER} has {{{{ $value }}}} device(s) that were over 90% utilised, with little SM activity
            or power, for most of $underused_for."""
        + _nodes("device:stepwatch_busy_on_paper:info"),
        query=f"""
            count by ($WORKLOAD) (
              holder:stepwatch_devices:share{{state=~"|training|working"}} == 1
              and on ($DEVICE, $WORKLOAD) holder:stepwatch_holding:info offset $underused_for
              and on ($DEVICE) count_over_time(device:stepwatch_busy_on_paper:info[$underused_for])
                * $interval_seconds >= 0.8 * $underused_for_seconds
            )
            {WATCHED}""",
    ),
)
