"""Alerts on Stepwatch itself, without which silence would look like health."""

from stepwatch.dashboards.alerts.alert import PERCENT, WATCHED, WORKLOAD, Alert

_BAD_WINDOWS = 'stepwatch_windows_total{outcome=~"poor|too_large|failed"}'
_GOOD_WINDOWS = 'stepwatch_windows_total{outcome="ok"}'
_BUDGET = "on (instance) group_left () max by (instance) (stepwatch_overhead_budget_ratio)"

ALERTS = (
    Alert(
        name="StepwatchAbsent",
        severity="critical",
        dashboard="health",
        summary="Prometheus has no metrics from Stepwatch.",
        description="No Stepwatch daemon has been scraped for $down_for, so no other alert of it can fire.",
        query="absent(stepwatch_build_info)",
        pending="$down_for",
    ),
    # A target is ours by its name or its recent metrics, and then stays so for as long as it is down.
    Alert(
        name="StepwatchDown",
        severity="warning",
        dashboard="health",
        summary="A Stepwatch daemon cannot be scraped.",
        description="The daemon on {{ $labels.instance }} has not answered for $down_for.",
        query="""
            max by (instance) (
              up == 0
              and on (instance) (
                up{job=~".*stepwatch.*"}
                or last_over_time(stepwatch_build_info[15m])
                or ALERTS{alertname="StepwatchDown"}
              )
              unless on (instance) stepwatch_build_info
            )""",
        pending="$down_for",
    ),
    Alert(
        name="StepwatchReadingsStale",
        severity="warning",
        dashboard="health",
        summary="A source of readings has stopped.",
        description="""
            The source {{ $labels.source }} on {{ $labels.instance }} has given no readings for
            $down_for.""",
        query="""
            group by (instance, source) (
              stepwatch_source_up == 0 or stepwatch_sample_age_seconds > $stale_after_seconds
            )
            unless on (instance, source) stepwatch_source_down_info{reason="paused"}""",
        pending="$down_for",
    ),
    Alert(
        name="StepwatchWindowsFailing",
        severity="info",
        dashboard="health",
        summary="A workload's profiler windows keep failing.",
        description=f"""
            {WORKLOAD} gets no good windows on {{{{ $value }}}} rank(s), so its verdict rests on timers.""",
        query=f"""
            count by ($WORKLOAD) (
              (
                sum by ($RANK) ({_BAD_WINDOWS} - {_BAD_WINDOWS} offset $health_span) >= 3
                unless on ($RANK) {_GOOD_WINDOWS} > {_GOOD_WINDOWS} offset $health_span
                or group by ($RANK) (stepwatch_windows_off{{reason=~"repeated_failures|died_in_window"}})
              )
              and on ($RANK) rank:stepwatch_live:info
            )
            {WATCHED}""",
        pending="$down_for",
    ),
    # A window may spend what earlier hours saved, so the job's whole life must be over the budget too.
    Alert(
        name="StepwatchOverBudget",
        severity="warning",
        dashboard="health",
        summary="Stepwatch costs a workload more than its budget.",
        description=f"""
            {WORKLOAD} gave {PERCENT} of the last $health_span to Stepwatch, which is over the budget.""",
        query=f"""
            max by ($WORKLOAD) (
              max by ($RANK) (
                stepwatch_budgeted_overhead_seconds_total
                - stepwatch_budgeted_overhead_seconds_total offset $health_span
              ) / $health_span_seconds > {_BUDGET}
              and on ($RANK) max by ($RANK) (stepwatch_budgeted_overhead_seconds_total)
                / sum by ($RANK) (stepwatch_state_seconds_total) / 1.2 > {_BUDGET}
              and on ($RANK) rank:stepwatch_live:info
            )
            {WATCHED}""",
        pending="$down_for",
    ),
)
