"""Recording rules. They run in order, so each may read those above it.

A holder is one rank on a device or, where no process is listed, an owner on a device. Each allocated device
is divided among its holders of that instant, and each holder's share among the causes, so the parts sum to
the allocation at every evaluation. Plain rates would run on after a job has ended.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from stepwatch.dashboards.promql import quoted, with_labels
from stepwatch.dashboards.settings import Settings


@dataclass(frozen=True)
class Record:
    name: str
    query: str
    labels: dict[str, str] = field(default_factory=dict)


def records(settings: Settings) -> list[Record]:
    return [*_DEVICES, *_HOLDERS, _watched(settings), *_WALL, *_RANKS, *_SIGNS, _ledger(), *_totals(settings)]


def _smoothed(metric: str) -> str:
    """A reading covers one second, so take all of an interval's; but none once the readings have stopped."""
    return f"max by ($DEVICE) ((avg_over_time({metric}[$interval]) or {metric}) and {metric})"


_DEVICES = (
    Record(
        "device:stepwatch_busy:ratio",
        f"""
        (
          {_smoothed("stepwatch_device_utilization_ratio")}
          or {_smoothed("stepwatch_device_graphics_active_ratio")}
          or max by ($DEVICE) (stepwatch_device_processes) == 0
        )
        and on ($DEVICE) stepwatch_device_info{{kind!="cpu"}}
        """,
    ),
    Record(
        "device:stepwatch_sustained_flops:fp16",
        """
        max by ($DEVICE) (stepwatch_device_sustained_flops_per_second{arithmetic="fp16"})
        * on ($DEVICE) group_left (model) topk by ($DEVICE) (1, stepwatch_device_info{kind="gpu"})
        """,
    ),
    Record(
        "fleet:stepwatch_devices:count",
        """
        count by (kind, model) (
          group by ($DEVICE, kind, model) (stepwatch_device_info)
          and on ($DEVICE) stepwatch_device_up == 1
          unless on ($DEVICE) label_replace(
            group by (instance, parent_uuid) (stepwatch_device_info), "uuid", "$1", "parent_uuid", "(.*)"
          )
        )
        """,
    ),
)

_HOLDERS = (
    Record(
        "rank:stepwatch_live:info",
        """
        group by ($RANK, state) (stepwatch_workload_state{state!="ended"})
        * on ($RANK) group_left (uuid) topk by ($RANK) (1, stepwatch_workload_info)
        """,
    ),
    # A device's only owner is the one whose ranks run there, even if the two were named differently.
    Record(
        "holder:stepwatch_holding:info",
        """
        rank:stepwatch_live:info{uuid!=""}
        or on ($DEVICE, owner) (
          group by ($DEVICE, owner) (stepwatch_device_owner_info)
          unless on ($DEVICE) (
            count by ($DEVICE) (stepwatch_device_owner_info) == 1 and on ($DEVICE) rank:stepwatch_live:info
          )
        )
        """,
    ),
    Record(
        "holder:stepwatch_devices:share",
        """
        holder:stepwatch_holding:info
        / on ($DEVICE) group_left () count by ($DEVICE) (holder:stepwatch_holding:info)
        """,
    ),
    Record(
        "holder:stepwatch_in_startup_grace:info",
        """
        group by ($DEVICE, owner) (
          time() - stepwatch_device_owner_since_timestamp_seconds < $startup_grace_seconds
        )
        """,
    ),
)


def _watched(settings: Settings) -> Record:
    ignored = {"workload": settings.ignore_workloads, "owner": settings.ignore_owners}
    everyone = "group by ($WORKLOAD) (rank:stepwatch_live:info or holder:stepwatch_holding:info)"
    lines = [everyone, "unless on ($WORKLOAD) stepwatch_workload_alerts_off == 1"]
    lines += [
        f'unless on ($WORKLOAD) {series}{{{label}=~{quoted(pattern)}, {label}!=""}}'
        for label, pattern in ignored.items()
        for series in ("rank:stepwatch_live:info", "holder:stepwatch_holding:info")
        if pattern
    ]
    return Record("workload:stepwatch_watched:info", "\n".join(lines))


def _as_cause(metric: str, cause: str) -> str:
    return with_labels(f"max by ($RANK) ({metric})", cause=cause)


_GAUGES = " or ".join(
    (
        "max by ($RANK, cause) (stepwatch_lost_ratio)",
        _as_cause("stepwatch_useful_ratio", "useful"),
        _as_cause("stepwatch_unexplained_ratio", "unknown"),
        _as_cause("stepwatch_no_demand_ratio", "no_demand"),
    )
)
_WALL = (
    # An interval may hold only one scrape, which gives no rate.
    Record(
        "rank_phase_cause:stepwatch_wall_seconds:rate",
        """
        sum by ($RANK, phase, cause) (
          rate(stepwatch_wall_seconds_total[$interval]) or irate(stepwatch_wall_seconds_total[5m])
        ) > 0
        and on ($RANK) rank:stepwatch_live:info{state=~"training|working"}
        """,
    ),
    Record(
        "rank_phase_cause:stepwatch_wall:ratio",
        """
        rank_phase_cause:stepwatch_wall_seconds:rate
        / on ($RANK) group_left () sum by ($RANK) (rank_phase_cause:stepwatch_wall_seconds:rate)
        """,
    ),
    # The counters charge each second once. The verdict's shares stand in until there are two scrapes.
    Record(
        "rank_cause:stepwatch_wall:ratio",
        f"sum by ($RANK, cause) (rank_phase_cause:stepwatch_wall:ratio)\nor on ($RANK) ({_GAUGES})",
    ),
)

_RANKS = (
    Record(
        "rank:stepwatch_collective_wait:ratio",
        """
        max by ($RANK, peers) (stepwatch_collective_wait_ratio)
        and on ($RANK) rank:stepwatch_live:info{state=~"training|working"}
        """,
    ),
    # How much longer its peers wait on average, if that is also more than twice as long.
    Record(
        "rank:stepwatch_straggler_lead:ratio",
        """
        (
          (
            sum by ($WORKLOAD, peers) (rank:stepwatch_collective_wait:ratio)
            - on ($WORKLOAD, peers) group_right () rank:stepwatch_collective_wait:ratio
          )
          / on ($WORKLOAD, peers) group_left ()
          ((count by ($WORKLOAD, peers) (rank:stepwatch_collective_wait:ratio) > 1) - 1)
          - rank:stepwatch_collective_wait:ratio
        ) > $straggler_wait_above > rank:stepwatch_collective_wait:ratio
        """,
    ),
    Record(
        "rank:stepwatch_wait_for_straggler:ratio",
        """
        rank:stepwatch_collective_wait:ratio
        - on ($WORKLOAD, peers) group_left () max by ($WORKLOAD, peers) (
          rank:stepwatch_collective_wait:ratio and rank:stepwatch_straggler_lead:ratio
        ) > 0
        """,
    ),
    # A wait that compute hides is no loss, so the straggler is charged the lesser of the two.
    Record(
        "rank:stepwatch_lost_to_straggler:ratio",
        """
        min by ($RANK) (
          rank:stepwatch_wait_for_straggler:ratio or rank_cause:stepwatch_wall:ratio{cause="communication"}
        )
        and on ($RANK) rank:stepwatch_wait_for_straggler:ratio
        and on ($RANK) rank_cause:stepwatch_wall:ratio{cause="communication"}
        """,
    ),
    Record(
        "workload:stepwatch_ranks_at_commonest_line:count",
        "topk by ($WORKLOAD) (1, count by ($WORKLOAD, where) (stepwatch_stack_info))",
    ),
    Record(
        "rank:stepwatch_at_other_line:info",
        """
        group by ($RANK, where) (stepwatch_stack_info)
        unless on ($WORKLOAD, where) workload:stepwatch_ranks_at_commonest_line:count
        """,
    ),
    Record(
        "rank:stepwatch_silent:info",
        "group by ($RANK) (stepwatch_workload_answering == 0) and on ($RANK) rank:stepwatch_live:info",
    ),
    Record(
        "rank:stepwatch_verdict:info",
        "group by ($RANK, cause, where) (stepwatch_verdict_info) and on ($RANK) rank:stepwatch_live:info",
    ),
    Record("workload_state:stepwatch_ranks:count", "count by ($WORKLOAD, state) (rank:stepwatch_live:info)"),
)

_SIGNS = (
    # The best evidence that there is: our SM activity, then dcgm-exporter's, then power.
    Record(
        "device:stepwatch_busy_on_paper:info",
        f"""
        group by ($DEVICE) (device:stepwatch_busy:ratio > 0.9)
        and on (uuid) (
          {_smoothed("stepwatch_device_sm_active_ratio")} < bool $sm_active_below
          or on (uuid) label_replace(
            max by (UUID) (DCGM_FI_PROF_SM_ACTIVE{{GPU_I_ID=""}}), "uuid", "$1", "UUID", "(.*)"
          ) < bool $sm_active_below
          or on (uuid) {_smoothed("stepwatch_device_power_watts")}
            / max by ($DEVICE) (stepwatch_device_power_limit_watts) < bool $power_below
        ) == 1
        unless on ($DEVICE) (
          holder:stepwatch_holding:info{{state!~"|training"}}
          unless on ($RANK) stepwatch_workload_without_agent
        )
        unless on ($DEVICE) (
          holder:stepwatch_holding:info{{state=""}} and holder:stepwatch_in_startup_grace:info
        )
        """,
    ),
)


_RUNNING = 'holder:stepwatch_devices:share{state=~"training|working"}'


def _ledger() -> Record:
    """The label `piece` keeps `or` from dropping one of two pieces with the same cause."""
    pieces = [
        with_labels(f"({query})", piece=str(n), **labels) for n, (query, labels) in enumerate(_pieces())
    ]
    joined = "\n  or ".join(pieces)
    return Record(
        "holder_cause:stepwatch_devices:share", f"sum by ($RANK, uuid, part, cause) (\n  {joined}\n) > 0"
    )


def _pieces() -> Iterator[tuple[str, dict[str, str]]]:
    def running(ratio: str) -> str:
        return f"({ratio}) * on ($RANK) group_left (uuid) {_RUNNING}"

    def wall(causes: str) -> str:
        return running(f'rank_cause:stepwatch_wall:ratio{{cause=~"{causes}"}}')

    def of(part: str, cause: str) -> dict[str, str]:
        return {"part": part, "cause": cause}

    moved = "rank:stepwatch_lost_to_straggler:ratio"
    yield running(moved), of("wasted", "straggler")
    yield running(f"-{moved}"), of("wasted", "communication")
    for state, cause in (("training", "unexplained"), ("working", "working")):
        holders = f'holder:stepwatch_devices:share{{state="{state}"}}'
        yield f"{holders} unless on ($RANK) rank_cause:stepwatch_wall:ratio", of("unexplained", cause)
    yield wall("no_demand"), of("wasted", "idle")
    for state in ("starting", "idle", "stalled", "hung"):
        yield f'holder:stepwatch_devices:share{{state="{state}"}}', of("wasted", state)

    # With no agent only the device's counters speak, and of a shared device they blame nobody.
    no_agent = 'holder:stepwatch_devices:share{state=""}'
    alone = f"({no_agent} == 1)"
    idle = f"{alone} * on ($DEVICE) group_left () (1 - device:stepwatch_busy:ratio)"
    empty = "on ($DEVICE, owner) stepwatch_device_owner_processes == 0"
    starting = "on ($DEVICE, owner) holder:stepwatch_in_startup_grace:info"
    yield f"{idle} and {empty}", of("wasted", "empty")
    yield f"{idle} unless {empty} and {starting}", of("wasted", "starting")
    yield f"{idle} unless {empty} unless {starting}", of("wasted", "idle_no_agent")
    yield (
        f"{alone} * on ($DEVICE) group_left () device:stepwatch_busy:ratio",
        of("unexplained", "busy_no_agent"),
    )
    yield f"{no_agent} unless ({idle})", of("unexplained", "unexplained")

    # The largest come last, since each `or` goes through all that is before it.
    yield wall("useful"), of("useful", "useful")
    yield wall("unknown"), of("unexplained", "unexplained")
    yield wall("$LOST_CAUSES"), {"part": "wasted"}


def _totals(settings: Settings) -> Iterator[Record]:
    """Seconds and cost are each interval's own, so sum_over_time is right even after a change of settings."""
    ledger = "holder_cause:stepwatch_devices:share"
    yield Record(
        "workload:stepwatch_allocated_devices:sum", "sum by ($WORKLOAD) (holder:stepwatch_devices:share)"
    )
    yield Record(
        "workload_line:stepwatch_lost_devices:sum",
        f"""
        sum by ($WORKLOAD, cause, where) (
          rank:stepwatch_verdict:info * on ($RANK, cause) group_left () {ledger}{{rank!=""}}
        )
        """,
    )
    yield Record("workload_cause:stepwatch_devices:sum", f"sum by ($WORKLOAD, part, cause) ({ledger})")
    starting = with_labels(
        'holder:stepwatch_devices:share{state="starting"}', phase="startup", cause="starting"
    )
    yield Record(
        "workload_phase_cause:stepwatch_devices:sum",
        f"""
        sum by ($WORKLOAD, phase, cause) (
          rank_phase_cause:stepwatch_wall:ratio * on ($RANK) group_left () {_RUNNING} or {starting}
        )
        """,
    )
    yield Record(
        "workload_cause:stepwatch_device_seconds:increase",
        "workload_cause:stepwatch_devices:sum * $interval_seconds",
    )
    if settings.prices:
        yield Record("device:stepwatch_hourly_price:info", _price(settings), {"currency": settings.currency})
    yield Record(
        "workload_cause:stepwatch_cost:increase",
        f"""
        sum by ($WORKLOAD, part, cause, currency) (
          {ledger} * on ($DEVICE) group_left (currency) device:stepwatch_hourly_price:info
        ) * $interval_seconds / 3600
        """,
    )
    for measure in ("devices:sum", "device_seconds:increase", "cost:increase"):
        yield Record(
            f"owner_cause:stepwatch_{measure}",
            f"sum without (workload) (workload_cause:stepwatch_{measure})",
        )


def _price(settings: Settings) -> str:
    """The longest name that is whole words of the model wins. A MIG instance pays by its share of memory."""

    def priced(name: str) -> str:
        words = ".*" if name == "*" else rf"(?i)(.*\W)?{re.escape(name)}(\W.*)?"
        return (
            f"group by ($DEVICE) (stepwatch_device_info{{model=~{quoted(words)}}}) * {settings.prices[name]}"
        )

    by_model = "\n  or ".join(
        map(priced, sorted(settings.prices, key=lambda name: (name == "*", -len(name))))
    )
    capacity = "max by ($DEVICE) (stepwatch_device_memory_capacity_bytes)"
    return f"""(
  {by_model}
) * on ($DEVICE) (
  {capacity}
  * on ($DEVICE) group_right () group by ($DEVICE, parent_uuid) (stepwatch_device_info{{kind="mig"}})
  / on (instance, parent_uuid) group_left () label_replace({capacity}, "parent_uuid", "$1", "uuid", "(.*)")
  or group by ($DEVICE) (stepwatch_device_info{{kind!="mig"}})
)"""
