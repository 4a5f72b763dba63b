"""Who wastes most, why, and at what cost. It reads only recorded series, to stay quick at any size."""

from stepwatch.dashboards.grafana.board import Board, Variable
from stepwatch.dashboards.grafana.panels import Column, graph, stat, table

_DEVICES = "owner_cause:stepwatch_devices:sum"
_SUSTAINED = "device:stepwatch_sustained_flops:fp16"
_WASTED = ', part="wasted"'
_NO_PRICES = "no prices set"


def _total(level: str, measure: str, by: str, matchers: str = "") -> str:
    series = f"{level}_cause:stepwatch_{measure}:increase{{@{matchers}}}"
    return f"sum{f' by ({by}) ' if by else ''}(sum_over_time({series}[$__range]))"


def _hours(level: str, by: str, matchers: str = "") -> str:
    return f"{_total(level, 'device_seconds', by, matchers)} / 3600"


def _waste(level: str, by: str) -> list[Column]:
    return [
        Column("Wasted device-hours", _hours(level, by, _WASTED)),
        Column("Cost", _total(level, "cost", by, _WASTED)),
    ]


def _share(part: str) -> str:
    matchers = f', part="{part}"'
    seconds = _total("owner", "device_seconds", "", matchers)
    return f"({seconds} or vector(0)) / {_total('owner', 'device_seconds', '')}"


_SUMMARY = (
    stat("Allocated now", "Devices that somebody holds.", "short", f"sum({_DEVICES}{{@}})"),
    stat("Useful", "Share of the allocated time in useful work.", "percentunit", _share("useful")),
    stat("Wasted", "Share of the allocated time lost to a known cause.", "percentunit", _share("wasted")),
    stat(
        "Unexplained",
        "Share with too little evidence: validation, and busy devices without the agent.",
        "percentunit",
        _share("unexplained"),
    ),
    stat("Wasted device-hours", "Over the chosen time.", "short", _hours("owner", "", _WASTED)),
    stat(
        "Cost of waste",
        "Over the chosen time, in the currency of the prices.",
        "short",
        _total("owner", "cost", "", _WASTED),
        empty=_NO_PRICES,
    ),
    graph(
        "Where the allocated devices go",
        "The parts sum to the allocated devices.",
        "short",
        {"{{cause}}": f"sum by (cause) ({_DEVICES}{{@}})"},
        width=12,
        causes=True,
    ),
    graph(
        "Wasted devices by owner",
        "The ten owners that waste most at each moment.",
        "short",
        {"{{owner}}": f"topk(10, sum by (owner) ({_DEVICES}{{@{_WASTED}}}))"},
        width=12,
    ),
)

_WHO = (
    table(
        "Workloads",
        "Waste over the chosen time. A row with no workload is its owner's devices without the agent.",
        ("owner", "workload"),
        _waste("workload", "owner, workload"),
    ),
    table(
        "Lines to fix now",
        "Each running workload's main cause, its line, and the devices that it costs.",
        ("owner", "workload", "cause", "where"),
        [Column("Devices lost", "topk(100, workload_line:stepwatch_lost_devices:sum{@})")],
    ),
    table(
        "Owners",
        "Waste and allocation over the chosen time.",
        ("owner",),
        [*_waste("owner", "owner"), Column("Allocated device-hours", _hours("owner", "owner"))],
    ),
    table("Causes", "Waste over the chosen time.", ("cause",), _waste("owner", "cause")),
)

_NOW = (
    table(
        "Workloads now",
        "Ranks in each state.",
        ("owner", "workload", "state"),
        [Column("Ranks", "workload_state:stepwatch_ranks:count{@}")],
        width=8,
    ),
    table(
        "Devices without the agent",
        "The least used of them, and where they are.",
        ("owner", "instance", "uuid"),
        [
            Column(
                "Idle",
                'topk(100, holder:stepwatch_holding:info{@, state=""}'
                " * on ($DEVICE) group_left () (1 - device:stepwatch_busy:ratio))",
                "percentunit",
            )
        ],
        width=10,
    ),
    table(
        "Devices that answer",
        "The whole fleet, held or free. A card that is split counts by its instances.",
        ("model",),
        [Column("Devices", "sum by (model) (fleet:stepwatch_devices:count)")],
        width=6,
    ),
    table(
        "Weakest cards",
        "Sustained fp16 products against the median of the same model. It needs stepwatch peak.",
        ("model", "instance", "uuid"),
        [
            Column(
                "Slower by",
                f"topk(20, 1 - {_SUSTAINED}"
                f" / on (model) group_left () quantile by (model) (0.5, {_SUSTAINED}))",
                "percentunit",
            )
        ],
        width=24,
    ),
)

BOARD = Board(
    name="fleet",
    description="Who wastes most, why, and at what cost.",
    since="24h",
    variables=[Variable("owner", _DEVICES, many=True)],
    rows={"Allocated time": _SUMMARY, "Who and why": _WHO, "Now": _NOW},
)
