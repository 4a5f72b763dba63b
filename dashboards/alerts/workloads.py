"""Alerts on the jobs that are listed. Each is one alert for a job, however many ranks it has."""

from stepwatch.dashboards.alerts.alert import HOLDER, PERCENT, WATCHED, WORKLOAD, Alert, each

_DEVICES = each("workload:stepwatch_allocated_devices:sum{@}", '{{ .Value | printf "%.4g" }}')
_RANKS = each("sum(workload_state:stepwatch_ranks:count{@})", "{{ .Value }}")
_STACKS = "".join(
    (
        each(
            "workload:stepwatch_ranks_at_commonest_line:count{@}",
            " The commonest line is {{ .Labels.where }}, with {{ .Value }} of them.",
        ),
        each(
            "topk(3, rank:stepwatch_at_other_line:info{@})",
            " Rank {{ .Labels.rank }} on {{ .Labels.instance }} differs: it stands at {{ .Labels.where }}.",
            by="rank",
        ),
        each(
            "topk(3, rank:stepwatch_silent:info{@})",
            " Rank {{ .Labels.rank }} on {{ .Labels.instance }} no longer answers.",
            by="rank",
        ),
    )
)
_STRAGGLERS = each(
    "topk(3, rank:stepwatch_verdict:info{@} and on (instance, rank) rank:stepwatch_straggler_lead:ratio{@})",
    " The verdict on rank {{ .Labels.rank }} is {{ .Labels.cause }}"
    "{{ with .Labels.where }}, at {{ . }}{{ end }}.",
    by="rank",
)
_STOPPED = 'sum by ($WORKLOAD) (workload_state:stepwatch_ranks:count{state=~"stalled|hung"})'
_HUNG = 'workload_state:stepwatch_ranks:count{state="hung"}'
_NO_AGENT = """(
                  holder:stepwatch_devices:share{state=""}
                  or holder:stepwatch_devices:share and on ($RANK) stepwatch_workload_without_agent
                )"""
_RUNNING = 'on ($RANK) rank:stepwatch_live:info{state=~"training|working"}'

ALERTS = (
    # A mean over the span and not a `for`, which each validation would start again. The present verdict has
    # a lower bar, so that the alert ends soon after a fix and does not flap before one.
    Alert(
        name="StepwatchWorkloadUnderutilized",
        severity="warning",
        dashboard="workload",
        summary="A workload loses much of its devices' time.",
        description=f"""
            {WORKLOAD} has lost {PERCENT} of {_DEVICES} device(s) for $underused_for, mostly to
            {{{{ $labels.cause }}}}{{{{ with $labels.where }}}}, at {{{{ . }}}}{{{{ end }}}}.""",
        query=f"""
            (
              sum by ($WORKLOAD) (
                sum_over_time(workload_cause:stepwatch_devices:sum{{cause=~"$LOST_CAUSES"}}[$underused_for])
              )
              / on ($WORKLOAD) sum_over_time(workload:stepwatch_allocated_devices:sum[$underused_for])
              > $lost_above
            )
            * on ($WORKLOAD) group_left (cause, where) group by ($WORKLOAD, cause, where) (
              topk by ($WORKLOAD) (1, sum_over_time(workload_line:stepwatch_lost_devices:sum[$underused_for]))
            )
            and on ($WORKLOAD) workload:stepwatch_allocated_devices:sum offset $underused_for
            and on ($WORKLOAD) avg by ($WORKLOAD) (
              sum by ($RANK) (stepwatch_lost_ratio) and {_RUNNING}
            ) > $lost_above * 0.75
            {WATCHED}""",
    ),
    Alert(
        name="StepwatchWorkloadHung",
        severity="critical",
        dashboard="workload",
        summary="A workload makes no progress while its devices spin.",
        description=f"{WORKLOAD} hangs: {{{{ $value }}}} of {_RANKS} rank(s) make no progress.{_STACKS}",
        query=f"{_STOPPED}\nand on ($WORKLOAD) {_HUNG}\n{WATCHED}",
        pending="$stalled_for",
    ),
    # Yields only to a hang that has been raised: a job that flips between the two must not escape both.
    Alert(
        name="StepwatchWorkloadStalled",
        severity="warning",
        dashboard="workload",
        summary="A workload makes no progress.",
        description=f"""
            {WORKLOAD} has stalled: {{{{ $value }}}} of {_RANKS} rank(s) make no progress.{_STACKS}""",
        query=f"""
            {_STOPPED}
            unless on ($WORKLOAD) ALERTS{{alertname="StepwatchWorkloadHung", alertstate="firing"}}
            {WATCHED}""",
        pending="$stalled_for",
    ),
    Alert(
        name="StepwatchWorkloadIdle",
        severity="info",
        dashboard="workload",
        summary="A notebook, shell or server holds devices with nothing to do.",
        description=f"""
            {WORKLOAD} has held {{{{ $value | printf "%.4g" }}}} device(s) for $idle_for with
            nothing to do.""",
        query=f"""
            sum by ($WORKLOAD) (
              holder:stepwatch_devices:share{{state="idle"}}
              and on ($DEVICE) device:stepwatch_busy:ratio < $idle_below
            )
            {WATCHED}""",
        pending="$idle_for",
    ),
    Alert(
        name="StepwatchThroughputRegressed",
        severity="warning",
        dashboard="workload",
        summary="A workload has become slower than it was.",
        description=f"""
            {WORKLOAD} has been slow for $throughput_for, and runs at {PERCENT} of its usual speed.""",
        query=f"""
            avg by ($WORKLOAD) (stepwatch_throughput_ratio and {_RUNNING}) < $throughput_below
            {WATCHED}""",
        pending="$throughput_for",
    ),
    # Chosen by how long it has straggled, so that equally slow ranks do not take turns.
    Alert(
        name="StepwatchStraggler",
        severity="warning",
        dashboard="workload",
        summary="One rank holds the others back.",
        description=f"""
            {WORKLOAD} waits for rank {{{{ $labels.rank }}}} on {{{{ $labels.instance }}}},
            which costs its peers {PERCENT} of each step.{_STRAGGLERS}""",
        query=f"""
            max by ($RANK) (rank:stepwatch_straggler_lead:ratio)
            and on ($RANK) topk by ($WORKLOAD) (
              1,
              count_over_time(rank:stepwatch_straggler_lead:ratio[$straggler_for]) * $interval_seconds
              >= 0.8 * $straggler_for_seconds
              and rank:stepwatch_straggler_lead:ratio
            )
            {WATCHED}""",
    ),
    # torch's cache fills a device by design, so where the agent runs only the tensors count.
    Alert(
        name="StepwatchMemoryNearlyFull",
        severity="info",
        dashboard="fleet",
        summary="A device's memory is nearly full.",
        description=f"{HOLDER} uses up to {PERCENT} of a device's memory.",
        query=f"""
            max by ($WORKLOAD) (
              (
                max by ($RANK) (stepwatch_allocator_peak_bytes)
                * on ($RANK) group_right () holder:stepwatch_holding:info
                or ({_NO_AGENT} == 1)
                * on ($DEVICE) group_left () max by ($DEVICE) (stepwatch_device_memory_used_bytes)
              )
              / on ($DEVICE) group_left () max by ($DEVICE) (stepwatch_device_memory_capacity_bytes)
            ) > $memory_above
            {WATCHED}""",
        pending="$memory_for",
    ),
    Alert(
        name="StepwatchMemoryGrowing",
        severity="warning",
        dashboard="workload",
        summary="A workload's memory grows towards the device's limit.",
        description=f"""
            {WORKLOAD} will fill a device's memory in {{{{ $value | humanizeDuration }}}} at this rate.""",
        query=f"""
            min by ($WORKLOAD) (stepwatch_allocator_time_to_full_seconds and {_RUNNING})
            < $memory_full_within_seconds
            {WATCHED}""",
        pending="$memory_for",
    ),
)
