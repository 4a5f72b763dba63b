# Written by `stepwatch generate`. Change its settings, not this file.
groups:
- name: stepwatch-recording
  interval: 1m
  rules:
  - record: device:stepwatch_busy:ratio
    expr: |-
      (
        max by (instance, uuid) ((avg_over_time(stepwatch_device_utilization_ratio[1m]) or stepwatch_device_utilization_ratio) and stepwatch_device_utilization_ratio)
        or max by (instance, uuid) ((avg_over_time(stepwatch_device_graphics_active_ratio[1m]) or stepwatch_device_graphics_active_ratio) and stepwatch_device_graphics_active_ratio)
        or max by (instance, uuid) (stepwatch_device_processes) == 0
      )
      and on (instance, uuid) stepwatch_device_info{kind!="cpu"}
  - record: device:stepwatch_sustained_flops:fp16
    expr: |-
      max by (instance, uuid) (stepwatch_device_sustained_flops_per_second{arithmetic="fp16"})
      * on (instance, uuid) group_left (model) topk by (instance, uuid) (1, stepwatch_device_info{kind="gpu"})
  - record: fleet:stepwatch_devices:count
    expr: |-
      count by (kind, model) (
        group by (instance, uuid, kind, model) (stepwatch_device_info)
        and on (instance, uuid) stepwatch_device_up == 1
        unless on (instance, uuid) label_replace(
          group by (instance, parent_uuid) (stepwatch_device_info), "uuid", "$1", "parent_uuid", "(.*)"
        )
      )
  - record: rank:stepwatch_live:info
    expr: |-
      group by (instance, owner, workload, rank, state) (stepwatch_workload_state{state!="ended"})
      * on (instance, owner, workload, rank) group_left (uuid) topk by (instance, owner, workload, rank) (1, stepwatch_workload_info)
  - record: holder:stepwatch_holding:info
    expr: |-
      rank:stepwatch_live:info{uuid!=""}
      or on (instance, uuid, owner) (
        group by (instance, uuid, owner) (stepwatch_device_owner_info)
        unless on (instance, uuid) (
          count by (instance, uuid) (stepwatch_device_owner_info) == 1 and on (instance, uuid) rank:stepwatch_live:info
        )
      )
  - record: holder:stepwatch_devices:share
    expr: |-
      holder:stepwatch_holding:info
      / on (instance, uuid) group_left () count by (instance, uuid) (holder:stepwatch_holding:info)
  - record: holder:stepwatch_in_startup_grace:info
    expr: |-
      group by (instance, uuid, owner) (
        time() - stepwatch_device_owner_since_timestamp_seconds < 3600
      )
  - record: workload:stepwatch_watched:info
    expr: |-
      group by (owner, workload) (rank:stepwatch_live:info or holder:stepwatch_holding:info)
      unless on (owner, workload) stepwatch_workload_alerts_off == 1
  - record: rank_phase_cause:stepwatch_wall_seconds:rate
    expr: |-
      sum by (instance, owner, workload, rank, phase, cause) (
        rate(stepwatch_wall_seconds_total[1m]) or irate(stepwatch_wall_seconds_total[5m])
      ) > 0
      and on (instance, owner, workload, rank) rank:stepwatch_live:info{state=~"training|working"}
  - record: rank_phase_cause:stepwatch_wall:ratio
    expr: |-
      rank_phase_cause:stepwatch_wall_seconds:rate
      / on (instance, owner, workload, rank) group_left () sum by (instance, owner, workload, rank) (rank_phase_cause:stepwatch_wall_seconds:rate)
  - record: rank_cause:stepwatch_wall:ratio
    expr: |-
      sum by (instance, owner, workload, rank, cause) (rank_phase_cause:stepwatch_wall:ratio)
      or on (instance, owner, workload, rank) (max by (instance, owner, workload, rank, cause) (stepwatch_lost_ratio) or label_replace(max by (instance, owner, workload, rank) (stepwatch_useful_ratio), "cause", "useful", "", "") or label_replace(max by (instance, owner, workload, rank) (stepwatch_unexplained_ratio), "cause", "unknown", "", "") or label_replace(max by (instance, owner, workload, rank) (stepwatch_no_demand_ratio), "cause", "no_demand", "", ""))
  - record: rank:stepwatch_collective_wait:ratio
    expr: |-
      max by (instance, owner, workload, rank, peers) (stepwatch_collective_wait_ratio)
      and on (instance, owner, workload, rank) rank:stepwatch_live:info{state=~"training|working"}
  - record: rank:stepwatch_straggler_lead:ratio
    expr: |-
      (
        (
          sum by (owner, workload, peers) (rank:stepwatch_collective_wait:ratio)
          - on (owner, workload, peers) group_right () rank:stepwatch_collective_wait:ratio
        )
        / on (owner, workload, peers) group_left ()
        ((count by (owner, workload, peers) (rank:stepwatch_collective_wait:ratio) > 1) - 1)
        - rank:stepwatch_collective_wait:ratio
      ) > 0.15 > rank:stepwatch_collective_wait:ratio
  - record: rank:stepwatch_wait_for_straggler:ratio
    expr: |-
      rank:stepwatch_collective_wait:ratio
      - on (owner, workload, peers) group_left () max by (owner, workload, peers) (
        rank:stepwatch_collective_wait:ratio and rank:stepwatch_straggler_lead:ratio
      ) > 0
  - record: rank:stepwatch_lost_to_straggler:ratio
    expr: |-
      min by (instance, owner, workload, rank) (
        rank:stepwatch_wait_for_straggler:ratio or rank_cause:stepwatch_wall:ratio{cause="communication"}
      )
      and on (instance, owner, workload, rank) rank:stepwatch_wait_for_straggler:ratio
      and on (instance, owner, workload, rank) rank_cause:stepwatch_wall:ratio{cause="communication"}
  - record: workload:stepwatch_ranks_at_commonest_line:count
    expr: topk by (owner, workload) (1, count by (owner, workload, where) (stepwatch_stack_info))
  - record: rank:stepwatch_at_other_line:info
    expr: |-
      group by (instance, owner, workload, rank, where) (stepwatch_stack_info)
      unless on (owner, workload, where) workload:stepwatch_ranks_at_commonest_line:count
  - record: rank:stepwatch_silent:info
    expr: group by (instance, owner, workload, rank) (stepwatch_workload_answering == 0) and on (instance, owner, workload, rank) rank:stepwatch_live:info
  - record: rank:stepwatch_verdict:info
    expr: group by (instance, owner, workload, rank, cause, where) (stepwatch_verdict_info) and on (instance, owner, workload, rank) rank:stepwatch_live:info
  - record: workload_state:stepwatch_ranks:count
    expr: count by (owner, workload, state) (rank:stepwatch_live:info)
  - record: device:stepwatch_busy_on_paper:info
    expr: |-
      group by (instance, uuid) (device:stepwatch_busy:ratio > 0.9)
      and on (uuid) (
        max by (instance, uuid) ((avg_over_time(stepwatch_device_sm_active_ratio[1m]) or stepwatch_device_sm_active_ratio) and stepwatch_device_sm_active_ratio) < bool 0.15
        or on (uuid) label_replace(
          max by (UUID) (DCGM_FI_PROF_SM_ACTIVE{GPU_I_ID=""}), "uuid", "$1", "UUID", "(.*)"
        ) < bool 0.15
        or on (uuid) max by (instance, uuid) ((avg_over_time(stepwatch_device_power_watts[1m]) or stepwatch_device_power_watts) and stepwatch_device_power_watts)
          / max by (instance, uuid) (stepwatch_device_power_limit_watts) < bool 0.3
      ) == 1
      unless on (instance, uuid) (
        holder:stepwatch_holding:info{state!~"|training"}
        unless on (instance, owner, workload, rank) stepwatch_workload_without_agent
      )
      unless on (instance, uuid) (
        holder:stepwatch_holding:info{state=""} and holder:stepwatch_in_startup_grace:info
      )
  - record: holder_cause:stepwatch_devices:share
    expr: |-
      sum by (instance, owner, workload, rank, uuid, part, cause) (
        label_replace(label_replace(label_replace(((rank:stepwatch_lost_to_straggler:ratio) * on (instance, owner, workload, rank) group_left (uuid) holder:stepwatch_devices:share{state=~"training|working"}), "piece", "0", "", ""), "part", "wasted", "", ""), "cause", "straggler", "", "")
        or label_replace(label_replace(label_replace(((-rank:stepwatch_lost_to_straggler:ratio) * on (instance, owner, workload, rank) group_left (uuid) holder:stepwatch_devices:share{state=~"training|working"}), "piece", "1", "", ""), "part", "wasted", "", ""), "cause", "communication", "", "")
        or label_replace(label_replace(label_replace((holder:stepwatch_devices:share{state="training"} unless on (instance, owner, workload, rank) rank_cause:stepwatch_wall:ratio), "piece", "2", "", ""), "part", "unexplained", "", ""), "cause", "unexplained", "", "")
        or label_replace(label_replace(label_replace((holder:stepwatch_devices:share{state="working"} unless on (instance, owner, workload, rank) rank_cause:stepwatch_wall:ratio), "piece", "3", "", ""), "part", "unexplained", "", ""), "cause", "working", "", "")
        or label_replace(label_replace(label_replace(((rank_cause:stepwatch_wall:ratio{cause=~"no_demand"}) * on (instance, owner, workload, rank) group_left (uuid) holder:stepwatch_devices:share{state=~"training|working"}), "piece", "4", "", ""), "part", "wasted", "", ""), "cause", "idle", "", "")
        or label_replace(label_replace(label_replace((holder:stepwatch_devices:share{state="starting"}), "piece", "5", "", ""), "part", "wasted", "", ""), "cause", "starting", "", "")
        or label_replace(label_replace(label_replace((holder:stepwatch_devices:share{state="idle"}), "piece", "6", "", ""), "part", "wasted", "", ""), "cause", "idle", "", "")
        or label_replace(label_replace(label_replace((holder:stepwatch_devices:share{state="stalled"}), "piece", "7", "", ""), "part", "wasted", "", ""), "cause", "stalled", "", "")
        or label_replace(label_replace(label_replace((holder:stepwatch_devices:share{state="hung"}), "piece", "8", "", ""), "part", "wasted", "", ""), "cause", "hung", "", "")
        or label_replace(label_replace(label_replace(((holder:stepwatch_devices:share{state=""} == 1) * on (instance, uuid) group_left () (1 - device:stepwatch_busy:ratio) and on (instance, uuid, owner) stepwatch_device_owner_processes == 0), "piece", "9", "", ""), "part", "wasted", "", ""), "cause", "empty", "", "")
        or label_replace(label_replace(label_replace(((holder:stepwatch_devices:share{state=""} == 1) * on (instance, uuid) group_left () (1 - device:stepwatch_busy:ratio) unless on (instance, uuid, owner) stepwatch_device_owner_processes == 0 and on (instance, uuid, owner) holder:stepwatch_in_startup_grace:info), "piece", "10", "", ""), "part", "wasted", "", ""), "cause", "starting", "", "")
        or label_replace(label_replace(label_replace(((holder:stepwatch_devices:share{state=""} == 1) * on (instance, uuid) group_left () (1 - device:stepwatch_busy:ratio) unless on (instance, uuid, owner) stepwatch_device_owner_processes == 0 unless on (instance, uuid, owner) holder:stepwatch_in_startup_grace:info), "piece", "11", "", ""), "part", "wasted", "", ""), "cause", "idle_no_agent", "", "")
        or label_replace(label_replace(label_replace(((holder:stepwatch_devices:share{state=""} == 1) * on (instance, uuid) group_left () device:stepwatch_busy:ratio), "piece", "12", "", ""), "part", "unexplained", "", ""), "cause", "busy_no_agent", "", "")
        or label_replace(label_replace(label_replace((holder:stepwatch_devices:share{state=""} unless ((holder:stepwatch_devices:share{state=""} == 1) * on (instance, uuid) group_left () (1 - device:stepwatch_busy:ratio))), "piece", "13", "", ""), "part", "unexplained", "", ""), "cause", "unexplained", "", "")
        or label_replace(label_replace(label_replace(((rank_cause:stepwatch_wall:ratio{cause=~"useful"}) * on (instance, owner, workload, rank) group_left (uuid) holder:stepwatch_devices:share{state=~"training|working"}), "piece", "14", "", ""), "part", "useful", "", ""), "cause", "useful", "", "")
        or label_replace(label_replace(label_replace(((rank_cause:stepwatch_wall:ratio{cause=~"unknown"}) * on (instance, owner, workload, rank) group_left (uuid) holder:stepwatch_devices:share{state=~"training|working"}), "piece", "15", "", ""), "part", "unexplained", "", ""), "cause", "unexplained", "", "")
        or label_replace(label_replace(((rank_cause:stepwatch_wall:ratio{cause=~"input|host_code|launch|sync|transfer|allocator|gc|checkpoint|compile|communication|straggler|precision|memory_bound|throttled"}) * on (instance, owner, workload, rank) group_left (uuid) holder:stepwatch_devices:share{state=~"training|working"}), "piece", "16", "", ""), "part", "wasted", "", "")
      ) > 0
  - record: workload:stepwatch_allocated_devices:sum
    expr: sum by (owner, workload) (holder:stepwatch_devices:share)
  - record: workload_line:stepwatch_lost_devices:sum
    expr: |-
      sum by (owner, workload, cause, where) (
        rank:stepwatch_verdict:info * on (instance, owner, workload, rank, cause) group_left () holder_cause:stepwatch_devices:share{rank!=""}
      )
  - record: workload_cause:stepwatch_devices:sum
    expr: sum by (owner, workload, part, cause) (holder_cause:stepwatch_devices:share)
  - record: workload_phase_cause:stepwatch_devices:sum
    expr: |-
      sum by (owner, workload, phase, cause) (
        rank_phase_cause:stepwatch_wall:ratio * on (instance, owner, workload, rank) group_left () holder:stepwatch_devices:share{state=~"training|working"} or label_replace(label_replace(holder:stepwatch_devices:share{state="starting"}, "phase", "startup", "", ""), "cause", "starting", "", "")
      )
  - record: workload_cause:stepwatch_device_seconds:increase
    expr: workload_cause:stepwatch_devices:sum * 60
  - record: workload_cause:stepwatch_cost:increase
    expr: |-
      sum by (owner, workload, part, cause, currency) (
        holder_cause:stepwatch_devices:share * on (instance, uuid) group_left (currency) device:stepwatch_hourly_price:info
      ) * 60 / 3600
  - record: owner_cause:stepwatch_devices:sum
    expr: sum without (workload) (workload_cause:stepwatch_devices:sum)
  - record: owner_cause:stepwatch_device_seconds:increase
    expr: sum without (workload) (workload_cause:stepwatch_device_seconds:increase)
  - record: owner_cause:stepwatch_cost:increase
    expr: sum without (workload) (workload_cause:stepwatch_cost:increase)
- name: stepwatch-workloads
  interval: 1m
  rules:
  - alert: StepwatchWorkloadUnderutilized
    expr: |-
      (
        sum by (owner, workload) (
          sum_over_time(workload_cause:stepwatch_devices:sum{cause=~"input|host_code|launch|sync|transfer|allocator|gc|checkpoint|compile|communication|straggler|precision|memory_bound|throttled"}[30m])
        )
        / on (owner, workload) sum_over_time(workload:stepwatch_allocated_devices:sum[30m])
        > 0.4
      )
      * on (owner, workload) group_left (cause, where) group by (owner, workload, cause, where) (
        topk by (owner, workload) (1, sum_over_time(workload_line:stepwatch_lost_devices:sum[30m]))
      )
      and on (owner, workload) workload:stepwatch_allocated_devices:sum offset 30m
      and on (owner, workload) avg by (owner, workload) (
        sum by (instance, owner, workload, rank) (stepwatch_lost_ratio) and on (instance, owner, workload, rank) rank:stepwatch_live:info{state=~"training|working"}
      ) > 0.4 * 0.75
      and on (owner, workload) workload:stepwatch_watched:info
    labels:
      severity: warning
    annotations:
      summary: A workload loses much of its devices' time.
      description: '{{ $own := printf "owner=%q,workload=%q" $labels.owner $labels.workload }}Workload {{ $labels.workload }} of {{ $labels.owner }} has lost {{ $value | humanizePercentage }} of {{ range printf "workload:stepwatch_allocated_devices:sum{%[1]s}" $own | query }}{{ .Value | printf "%.4g" }}{{ end }} device(s) for 30m, mostly to {{ $labels.cause }}{{ with $labels.where }}, at {{ . }}{{ end }}.'
      dashboard_url: http://localhost:3000/d/stepwatch-workload?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}{{ with $labels.workload }}&var-workload={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchworkloadunderutilized
  - alert: StepwatchWorkloadHung
    expr: |-
      sum by (owner, workload) (workload_state:stepwatch_ranks:count{state=~"stalled|hung"})
      and on (owner, workload) workload_state:stepwatch_ranks:count{state="hung"}
      and on (owner, workload) workload:stepwatch_watched:info
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: A workload makes no progress while its devices spin.
      description: '{{ $own := printf "owner=%q,workload=%q" $labels.owner $labels.workload }}Workload {{ $labels.workload }} of {{ $labels.owner }} hangs: {{ $value }} of {{ range printf "sum(workload_state:stepwatch_ranks:count{%[1]s})" $own | query }}{{ .Value }}{{ end }} rank(s) make no progress.{{ range printf "workload:stepwatch_ranks_at_commonest_line:count{%[1]s}" $own | query }} The commonest line is {{ .Labels.where }}, with {{ .Value }} of them.{{ end }}{{ range printf "topk(3, rank:stepwatch_at_other_line:info{%[1]s})" $own | query | sortByLabel "rank" }} Rank {{ .Labels.rank }} on {{ .Labels.instance }} differs: it stands at {{ .Labels.where }}.{{ end }}{{ range printf "topk(3, rank:stepwatch_silent:info{%[1]s})" $own | query | sortByLabel "rank" }} Rank {{ .Labels.rank }} on {{ .Labels.instance }} no longer answers.{{ end }}'
      dashboard_url: http://localhost:3000/d/stepwatch-workload?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}{{ with $labels.workload }}&var-workload={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchworkloadhung
  - alert: StepwatchWorkloadStalled
    expr: |-
      sum by (owner, workload) (workload_state:stepwatch_ranks:count{state=~"stalled|hung"})
      unless on (owner, workload) ALERTS{alertname="StepwatchWorkloadHung", alertstate="firing"}
      and on (owner, workload) workload:stepwatch_watched:info
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A workload makes no progress.
      description: '{{ $own := printf "owner=%q,workload=%q" $labels.owner $labels.workload }}Workload {{ $labels.workload }} of {{ $labels.owner }} has stalled: {{ $value }} of {{ range printf "sum(workload_state:stepwatch_ranks:count{%[1]s})" $own | query }}{{ .Value }}{{ end }} rank(s) make no progress.{{ range printf "workload:stepwatch_ranks_at_commonest_line:count{%[1]s}" $own | query }} The commonest line is {{ .Labels.where }}, with {{ .Value }} of them.{{ end }}{{ range printf "topk(3, rank:stepwatch_at_other_line:info{%[1]s})" $own | query | sortByLabel "rank" }} Rank {{ .Labels.rank }} on {{ .Labels.instance }} differs: it stands at {{ .Labels.where }}.{{ end }}{{ range printf "topk(3, rank:stepwatch_silent:info{%[1]s})" $own | query | sortByLabel "rank" }} Rank {{ .Labels.rank }} on {{ .Labels.instance }} no longer answers.{{ end }}'
      dashboard_url: http://localhost:3000/d/stepwatch-workload?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}{{ with $labels.workload }}&var-workload={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchworkloadstalled
  - alert: StepwatchWorkloadIdle
    expr: |-
      sum by (owner, workload) (
        holder:stepwatch_devices:share{state="idle"}
        and on (instance, uuid) device:stepwatch_busy:ratio < 0.02
      )
      and on (owner, workload) workload:stepwatch_watched:info
    for: 30m
    labels:
      severity: info
    annotations:
      summary: A notebook, shell or server holds devices with nothing to do.
      description: Workload {{ $labels.workload }} of {{ $labels.owner }} has held {{ $value | printf "%.4g" }} device(s) for 30m with nothing to do.
      dashboard_url: http://localhost:3000/d/stepwatch-workload?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}{{ with $labels.workload }}&var-workload={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchworkloadidle
  - alert: StepwatchThroughputRegressed
    expr: |-
      avg by (owner, workload) (stepwatch_throughput_ratio and on (instance, owner, workload, rank) rank:stepwatch_live:info{state=~"training|working"}) < 0.8
      and on (owner, workload) workload:stepwatch_watched:info
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A workload has become slower than it was.
      description: Workload {{ $labels.workload }} of {{ $labels.owner }} has been slow for 15m, and runs at {{ $value | humanizePercentage }} of its usual speed.
      dashboard_url: http://localhost:3000/d/stepwatch-workload?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}{{ with $labels.workload }}&var-workload={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchthroughputregressed
  - alert: StepwatchStraggler
    expr: |-
      max by (instance, owner, workload, rank) (rank:stepwatch_straggler_lead:ratio)
      and on (instance, owner, workload, rank) topk by (owner, workload) (
        1,
        count_over_time(rank:stepwatch_straggler_lead:ratio[15m]) * 60
        >= 0.8 * 900
        and rank:stepwatch_straggler_lead:ratio
      )
      and on (owner, workload) workload:stepwatch_watched:info
    labels:
      severity: warning
    annotations:
      summary: One rank holds the others back.
      description: '{{ $own := printf "owner=%q,workload=%q" $labels.owner $labels.workload }}Workload {{ $labels.workload }} of {{ $labels.owner }} waits for rank {{ $labels.rank }} on {{ $labels.instance }}, which costs its peers {{ $value | humanizePercentage }} of each step.{{ range printf "topk(3, rank:stepwatch_verdict:info{%[1]s} and on (instance, rank) rank:stepwatch_straggler_lead:ratio{%[1]s})" $own | query | sortByLabel "rank" }} The verdict on rank {{ .Labels.rank }} is {{ .Labels.cause }}{{ with .Labels.where }}, at {{ . }}{{ end }}.{{ end }}'
      dashboard_url: http://localhost:3000/d/stepwatch-workload?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}{{ with $labels.workload }}&var-workload={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchstraggler
  - alert: StepwatchMemoryNearlyFull
    expr: |-
      max by (owner, workload) (
        (
          max by (instance, owner, workload, rank) (stepwatch_allocator_peak_bytes)
          * on (instance, owner, workload, rank) group_right () holder:stepwatch_holding:info
          or ((
            holder:stepwatch_devices:share{state=""}
            or holder:stepwatch_devices:share and on (instance, owner, workload, rank) stepwatch_workload_without_agent
          ) == 1)
          * on (instance, uuid) group_left () max by (instance, uuid) (stepwatch_device_memory_used_bytes)
        )
        / on (instance, uuid) group_left () max by (instance, uuid) (stepwatch_device_memory_capacity_bytes)
      ) > 0.95
      and on (owner, workload) workload:stepwatch_watched:info
    for: 15m
    labels:
      severity: info
    annotations:
      summary: A device's memory is nearly full.
      description: '{{ with $labels.workload }}Workload {{ . }} of {{ else }}Owner {{ end }}{{ $labels.owner }} uses up to {{ $value | humanizePercentage }} of a device''s memory.'
      dashboard_url: http://localhost:3000/d/stepwatch-fleet?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchmemorynearlyfull
  - alert: StepwatchMemoryGrowing
    expr: |-
      min by (owner, workload) (stepwatch_allocator_time_to_full_seconds and on (instance, owner, workload, rank) rank:stepwatch_live:info{state=~"training|working"})
      < 21600
      and on (owner, workload) workload:stepwatch_watched:info
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A workload's memory grows towards the device's limit.
      description: Workload {{ $labels.workload }} of {{ $labels.owner }} will fill a device's memory in {{ $value | humanizeDuration }} at this rate.
      dashboard_url: http://localhost:3000/d/stepwatch-workload?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}{{ with $labels.workload }}&var-workload={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchmemorygrowing
- name: stepwatch-allocations
  interval: 1m
  rules:
  - alert: StepwatchDevicesIdle
    expr: |-
      count by (owner, workload) (
        group by (instance, uuid, owner, workload) (holder:stepwatch_holding:info{state=~"|starting"})
        and on (instance, uuid, owner, workload) holder:stepwatch_holding:info{state=~"|starting"} offset 30m
        and on (instance, uuid) max_over_time(device:stepwatch_busy:ratio[30m]) < 0.02
        and on (instance, uuid) (device:stepwatch_busy:ratio and count_over_time(device:stepwatch_busy:ratio[30m]) * 60 >= 0.8 * 1800)
        unless on (instance, uuid, owner) holder:stepwatch_in_startup_grace:info
      )
      and on (owner, workload) workload:stepwatch_watched:info
    labels:
      severity: warning
    annotations:
      summary: Allocated devices do nothing.
      description: '{{ $own := printf "owner=%q,workload=%q" $labels.owner $labels.workload }}{{ with $labels.workload }}Workload {{ . }} of {{ else }}Owner {{ end }}{{ $labels.owner }} holds {{ $value }} device(s) that have been idle for 30m.{{ range printf "workload_cause:stepwatch_devices:sum{%[1]s,cause=\"empty\"}" $own | query }} No process at all is on {{ .Value | printf "%.0f" }}.{{ end }}{{ range printf "topk(3, count by (instance) (holder:stepwatch_holding:info{%[1]s} and on (uuid) device:stepwatch_busy:ratio < 0.02))" $own | query | sortByLabel "instance" }} {{ .Labels.instance }} has {{ .Value }}.{{ end }}'
      dashboard_url: http://localhost:3000/d/stepwatch-fleet?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchdevicesidle
  - alert: StepwatchDevicesUnderutilized
    expr: |-
      count by (owner, workload) (
        holder:stepwatch_devices:share{state=""} == 1
        and holder:stepwatch_devices:share offset 30m == 1
        and on (instance, uuid) avg_over_time(device:stepwatch_busy:ratio[30m]) < 0.3
        and on (instance, uuid) max_over_time(device:stepwatch_busy:ratio[15m]) >= 0.02
        and on (instance, uuid) (device:stepwatch_busy:ratio and count_over_time(device:stepwatch_busy:ratio[30m]) * 60 >= 0.8 * 1800)
        unless on (instance, uuid, owner) holder:stepwatch_in_startup_grace:info
        unless on (instance, uuid, owner) holder:stepwatch_in_startup_grace:info offset 30m
      )
      and on (owner, workload) workload:stepwatch_watched:info
    labels:
      severity: warning
    annotations:
      summary: Devices of a job without the agent are little used.
      description: '{{ $own := printf "owner=%q,workload=%q" $labels.owner $labels.workload }}{{ with $labels.workload }}Workload {{ . }} of {{ else }}Owner {{ end }}{{ $labels.owner }} has {{ $value }} device(s) whose mean utilisation over 30m is below {{ 0.3 | humanizePercentage }}. Run the job with the agent to learn why.{{ range printf "topk(3, count by (instance) (holder:stepwatch_holding:info{%[1]s} and on (uuid) avg_over_time(device:stepwatch_busy:ratio[30m]) < 0.3))" $own | query | sortByLabel "instance" }} {{ .Labels.instance }} has {{ .Value }}.{{ end }}'
      dashboard_url: http://localhost:3000/d/stepwatch-fleet?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchdevicesunderutilized
  - alert: StepwatchDevicesBusyOnPaper
    expr: |-
      count by (owner, workload) (
        holder:stepwatch_devices:share{state=~"|training|working"} == 1
        and on (instance, uuid, owner, workload) holder:stepwatch_holding:info offset 30m
        and on (instance, uuid) count_over_time(device:stepwatch_busy_on_paper:info[30m])
          * 60 >= 0.8 * 1800
      )
      and on (owner, workload) workload:stepwatch_watched:info
    labels:
      severity: warning
    annotations:
      summary: Devices show high utilisation but do little work.
      description: '{{ $own := printf "owner=%q,workload=%q" $labels.owner $labels.workload }}{{ with $labels.workload }}Workload {{ . }} of {{ else }}Owner {{ end }}{{ $labels.owner }} has {{ $value }} device(s) that were over 90% utilised, with little SM activity or power, for most of 30m.{{ range printf "topk(3, count by (instance) (holder:stepwatch_holding:info{%[1]s} and on (uuid) device:stepwatch_busy_on_paper:info))" $own | query | sortByLabel "instance" }} {{ .Labels.instance }} has {{ .Value }}.{{ end }}'
      dashboard_url: http://localhost:3000/d/stepwatch-fleet?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchdevicesbusyonpaper
- name: stepwatch-hardware
  interval: 1m
  rules:
  - alert: StepwatchDeviceLost
    expr: |-
      max by (instance, uuid) (stepwatch_device_up) == 0
      and on (instance, uuid) stepwatch_device_info{kind!~"mig|cpu"}
      unless on (instance) stepwatch_source_down_info{reason="paused"}
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: A device no longer answers.
      description: '{{ $labels.uuid }} on {{ $labels.instance }} has not answered for 2m.'
      dashboard_url: http://localhost:3000/d/stepwatch-node?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchdevicelost
  - alert: StepwatchHardwareXid
    expr: |-
      time() - max by (instance, uuid, code) (
        stepwatch_device_xid_last_seen_timestamp_seconds{code!~"13|31|43|45|68|109"}
      ) < 1800
    labels:
      severity: critical
    annotations:
      summary: The driver reported a fault of a device.
      description: '{{ $labels.uuid }} on {{ $labels.instance }} reported XID {{ $labels.code }}, last {{ $value | humanizeDuration }} ago.'
      dashboard_url: http://localhost:3000/d/stepwatch-node?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchhardwarexid
  - alert: StepwatchApplicationXid
    expr: |-
      count by (code) (
        time() - stepwatch_device_xid_last_seen_timestamp_seconds{code=~"13|31|43|45|68|109"}
        < 1800
      )
    labels:
      severity: info
    annotations:
      summary: The driver reported a fault that programs usually cause.
      description: '{{ $value }} device(s) reported XID {{ $labels.code }} in the last 30m.'
      dashboard_url: http://localhost:3000/d/stepwatch-fleet?from=now-3h&to=now{{ with $labels.owner }}&var-owner={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchapplicationxid
  - alert: StepwatchDeviceUnhealthy
    expr: max by (instance, uuid) (stepwatch_device_health_level) >= 2
    labels:
      severity: critical
    annotations:
      summary: The driver reports a major or critical alarm of an NPU.
      description: '{{ $labels.uuid }} on {{ $labels.instance }} is at health level {{ $value }} of 3.'
      dashboard_url: http://localhost:3000/d/stepwatch-node?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchdeviceunhealthy
  - alert: StepwatchUncorrectedEcc
    expr: |-
      max by (instance, uuid) (
        stepwatch_device_ecc_errors_total{type="uncorrected"}
        - min_over_time(stepwatch_device_ecc_errors_total{type="uncorrected"}[30m])
      ) > 0
    labels:
      severity: critical
    annotations:
      summary: A device had memory errors that it could not correct.
      description: '{{ $labels.uuid }} on {{ $labels.instance }} had {{ $value }} uncorrected ECC error(s) in the last 30m.'
      dashboard_url: http://localhost:3000/d/stepwatch-node?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchuncorrectedecc
  - alert: StepwatchRowRemapFailed
    expr: max by (instance, uuid) (stepwatch_device_row_remap_failed) == 1
    labels:
      severity: critical
    annotations:
      summary: A device could not replace a faulty row of its memory.
      description: '{{ $labels.uuid }} on {{ $labels.instance }} failed to remap a memory row.'
      dashboard_url: http://localhost:3000/d/stepwatch-node?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchrowremapfailed
  - alert: StepwatchRowRemapPending
    expr: max by (instance, uuid) (stepwatch_device_row_remap_pending) == 1
    labels:
      severity: warning
    annotations:
      summary: A device needs a reset to replace a faulty row of its memory.
      description: '{{ $labels.uuid }} on {{ $labels.instance }} has a memory row that waits to be remapped.'
      dashboard_url: http://localhost:3000/d/stepwatch-node?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchrowremappending
  - alert: StepwatchDeviceThrottled
    expr: |-
      max by (instance, uuid, reason) (
        avg_over_time(stepwatch_device_throttled{reason=~"thermal|hardware_slowdown|power_brake"}[10m])
        and stepwatch_device_throttled{reason=~"thermal|hardware_slowdown|power_brake"} offset 10m
      ) > 0.5
    labels:
      severity: warning
    annotations:
      summary: Heat or the power supply holds a device's clock down.
      description: '{{ $labels.uuid }} on {{ $labels.instance }} was throttled ({{ $labels.reason }}) for {{ $value | humanizePercentage }} of the last 10m.'
      dashboard_url: http://localhost:3000/d/stepwatch-node?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchdevicethrottled
- name: stepwatch-health
  interval: 1m
  rules:
  - alert: StepwatchAbsent
    expr: absent(stepwatch_build_info)
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: Prometheus has no metrics from Stepwatch.
      description: No Stepwatch daemon has been scraped for 5m, so no other alert of it can fire.
      dashboard_url: http://localhost:3000/d/stepwatch-health?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchabsent
  - alert: StepwatchDown
    expr: |-
      max by (instance) (
        up == 0
        and on (instance) (
          up{job=~".*stepwatch.*"}
          or last_over_time(stepwatch_build_info[15m])
          or ALERTS{alertname="StepwatchDown"}
        )
        unless on (instance) stepwatch_build_info
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A Stepwatch daemon cannot be scraped.
      description: The daemon on {{ $labels.instance }} has not answered for 5m.
      dashboard_url: http://localhost:3000/d/stepwatch-health?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchdown
  - alert: StepwatchReadingsStale
    expr: |-
      group by (instance, source) (
        stepwatch_source_up == 0 or stepwatch_sample_age_seconds > 120
      )
      unless on (instance, source) stepwatch_source_down_info{reason="paused"}
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A source of readings has stopped.
      description: The source {{ $labels.source }} on {{ $labels.instance }} has given no readings for 5m.
      dashboard_url: http://localhost:3000/d/stepwatch-health?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchreadingsstale
  - alert: StepwatchWindowsFailing
    expr: |-
      count by (owner, workload) (
        (
          sum by (instance, owner, workload, rank) (stepwatch_windows_total{outcome=~"poor|too_large|failed"} - stepwatch_windows_total{outcome=~"poor|too_large|failed"} offset 1h) >= 3
          unless on (instance, owner, workload, rank) stepwatch_windows_total{outcome="ok"} > stepwatch_windows_total{outcome="ok"} offset 1h
          or group by (instance, owner, workload, rank) (stepwatch_windows_off{reason=~"repeated_failures|died_in_window"})
        )
        and on (instance, owner, workload, rank) rank:stepwatch_live:info
      )
      and on (owner, workload) workload:stepwatch_watched:info
    for: 5m
    labels:
      severity: info
    annotations:
      summary: A workload's profiler windows keep failing.
      description: Workload {{ $labels.workload }} of {{ $labels.owner }} gets no good windows on {{ $value }} rank(s), so its verdict rests on timers.
      dashboard_url: http://localhost:3000/d/stepwatch-health?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchwindowsfailing
  - alert: StepwatchOverBudget
    expr: |-
      max by (owner, workload) (
        max by (instance, owner, workload, rank) (
          stepwatch_budgeted_overhead_seconds_total
          - stepwatch_budgeted_overhead_seconds_total offset 1h
        ) / 3600 > on (instance) group_left () max by (instance) (stepwatch_overhead_budget_ratio)
        and on (instance, owner, workload, rank) max by (instance, owner, workload, rank) (stepwatch_budgeted_overhead_seconds_total)
          / sum by (instance, owner, workload, rank) (stepwatch_state_seconds_total) / 1.2 > on (instance) group_left () max by (instance) (stepwatch_overhead_budget_ratio)
        and on (instance, owner, workload, rank) rank:stepwatch_live:info
      )
      and on (owner, workload) workload:stepwatch_watched:info
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Stepwatch costs a workload more than its budget.
      description: Workload {{ $labels.workload }} of {{ $labels.owner }} gave {{ $value | humanizePercentage }} of the last 1h to Stepwatch, which is over the budget.
      dashboard_url: http://localhost:3000/d/stepwatch-health?from=now-3h&to=now{{ with $labels.instance }}&var-instance={{ . | urlquery }}{{ end }}
      runbook_url: docs/alerts.md#stepwatchoverbudget
