"""One job. Graphs aggregate over its ranks, so that 512 of them still draw a few lines."""

from stepwatch.dashboards.grafana.board import Board, Variable
from stepwatch.dashboards.grafana.panels import Column, graph, stat, table

_LEDGER = "workload_cause:stepwatch_devices:sum"
_BUCKETS = "sum by (le) (rate(stepwatch_step_duration_seconds_bucket{@}[$__rate_interval]))"


def _on_its_devices(metric: str) -> str:
    return f"avg({metric} and on ($DEVICE) stepwatch_workload_info{{@}})"


def _by_rank(title: str, metric: str, unit: str) -> Column:
    return Column(title, f"max by (instance, rank) ({metric}{{@}})", unit)


_SUMMARY = (
    stat("Connected", "Ranks that are connected.", "short", "sum(workload_state:stepwatch_ranks:count{@})"),
    stat("Steps", "Steps of the rank that is furthest.", "short", "max(stepwatch_steps_total{@})"),
    stat("Step", "Recent mean over the ranks.", "s", "avg(stepwatch_step_seconds{@})"),
    stat("Samples a second", "Summed over the ranks.", "short", "sum(stepwatch_samples_per_second{@})"),
    stat(
        "Useful", "Share of the wall clock in useful work.", "percentunit", "avg(stepwatch_useful_ratio{@})"
    ),
    stat("Last step", "Time since the slowest rank stepped.", "s", "max(stepwatch_last_step_age_seconds{@})"),
    graph(
        "The ledger",
        "What the workload's devices did. Waiting for a slower rank shows as straggler.",
        "short",
        {"{{cause}}": f"sum by (cause) ({_LEDGER}{{@}})"},
        width=14,
        causes=True,
    ),
    table(
        "Findings",
        "Each rank's main cause with its line, and the devices that it costs now.",
        ("cause", "where"),
        [Column("Devices lost", "workload_line:stepwatch_lost_devices:sum{@}")],
        width=10,
    ),
    graph(
        "Phases",
        "Devices in start-up, training, evaluation and all else, and what each phase does with them.",
        "short",
        {"{{phase}}: {{cause}}": "sum by (phase, cause) (workload_phase_cause:stepwatch_devices:sum{@})"},
        width=24,
    ),
)

_STEPS = (
    graph(
        "Step time",
        "The real time has all that lies between steps. The percentile is as coarse as its buckets.",
        "s",
        {
            "steady": "avg(stepwatch_step_seconds{@})",
            "real": "avg(stepwatch_wall_step_seconds{@})",
            "99th percentile": f"histogram_quantile(0.99, {_BUCKETS})",
        },
    ),
    graph(
        "Speed against usual",
        "The job's speed against its own usual speed.",
        "percentunit",
        {"speed": "avg(stepwatch_throughput_ratio{@})"},
    ),
    graph(
        "Host timers",
        "Share of the host's time in each timer. Queued device work may hide it.",
        "percentunit",
        {"{{timer}}": "avg by (timer) (rate(stepwatch_timer_seconds_total{@}[$__rate_interval]))"},
    ),
)

_RANKS = (
    table(
        "Ranks",
        "Among ranks that do the same work, a straggler is the one that waits least.",
        ("rank", "instance"),
        [
            _by_rank("Step time", "stepwatch_step_seconds", "s"),
            _by_rank("Useful", "stepwatch_useful_ratio", "percentunit"),
            _by_rank("Waits in collectives", "stepwatch_collective_wait_ratio", "percentunit"),
            _by_rank("Answers", "stepwatch_workload_answering", "bool_yes_no"),
        ],
    ),
    table(
        "Stragglers",
        "Ranks that hold their peers back, each with its own cause.",
        ("rank", "instance", "cause", "where"),
        [
            Column(
                "Costs its peers",
                "rank:stepwatch_straggler_lead:ratio{@}"
                " * on ($RANK) group_left (cause, where) rank:stepwatch_verdict:info{@}",
                "percentunit",
            )
        ],
    ),
    graph(
        "Ranks by state",
        "Working is anything but training steps; idle is a loop that has ended, or no requests.",
        "short",
        {"{{state}}": "sum by (state) (workload_state:stepwatch_ranks:count{@})"},
        causes=True,
    ),
    graph(
        "Wait in collectives",
        "A wide gap between the least and the mean is a straggler.",
        "percentunit",
        {
            legend: f"{function}(stepwatch_collective_wait_ratio{{@}})"
            for legend, function in (("least", "min"), ("mean", "avg"), ("most", "max"))
        },
    ),
    table(
        "Where stopped ranks stand",
        "Empty unless the job is stalled or hung. Look first at the rank that differs.",
        ("where", "rank", "instance"),
        [Column("", "stepwatch_stack_info{@}")],
        width=8,
    ),
)

_KERNELS = (
    graph(
        "Device activity",
        "Mean over the workload's devices.",
        "percentunit",
        {
            "utilisation": _on_its_devices("stepwatch_device_utilization_ratio"),
            "SMs": _on_its_devices("stepwatch_device_sm_active_ratio"),
            "tensor cores": _on_its_devices("stepwatch_device_tensor_active_ratio"),
            "memory bandwidth": _on_its_devices("stepwatch_device_dram_active_ratio"),
        },
    ),
    graph(
        "Kernel classes",
        "Share of the device time in the last good window.",
        "percentunit",
        {"{{class}}": "avg by (class) (stepwatch_window_kernel_class_ratio{@})"},
    ),
    table(
        "Largest kernels",
        "Empty unless the daemon's top_kernels is set.",
        ("kernel",),
        [Column("Kernel time", "avg by (kernel) (stepwatch_window_kernel_ratio{@})", "percentunit")],
        width=8,
    ),
)

_LIMIT = (
    graph(
        "MFU",
        "Counted from shapes in windows, and estimated from tensor activity between them.",
        "percentunit",
        {
            "counted, {{source}} peak": "avg by (source) (stepwatch_window_mfu_ratio{@})",
            "estimated": _on_its_devices("stepwatch_device_estimated_mfu_ratio"),
        },
    ),
    graph(
        "FLOP/s",
        "Matrix, convolution and attention work of one device.",
        "flops",
        {
            "counted": "avg(stepwatch_window_flops_per_second{@})",
            "estimated": _on_its_devices("stepwatch_device_estimated_flops_per_second"),
        },
    ),
    graph(
        "Distance to the roof",
        "How near operators come to the roof that bounds them. With much uncounted time there is no MFU.",
        "percentunit",
        {
            "{{bound}}-bound": "avg by (bound) (stepwatch_window_roof_ratio{@})",
            "uncounted time": "avg(stepwatch_window_uncounted_ratio{@})",
        },
    ),
    table(
        "Roofline",
        "The longest operators, with bytes derived from shapes. Empty unless top_kernels is set.",
        ("operator", "bound"),
        [
            Column(title, f"avg by (operator, bound) (stepwatch_window_operator_{name}{{@}})", unit)
            for title, name, unit in (
                ("Of its roof", "roof_ratio", "percentunit"),
                ("Rate", "flops_per_second", "flops"),
                ("FLOP per byte", "flops_per_byte", "short"),
            )
        ],
        width=24,
    ),
)

_MEMORY = (
    graph(
        "Device memory",
        "torch's allocator, on the rank that has most.",
        "bytes",
        {kind: f"max(stepwatch_allocator_{kind}_bytes{{@}})" for kind in ("allocated", "peak", "reserved")},
    ),
    graph(
        "Host memory",
        "With loader workers, on the rank that has most.",
        "bytes",
        {"memory": "max(stepwatch_workload_host_memory_bytes{@})"},
    ),
    graph(
        "Host cores",
        "Cores in use by a rank and its loader workers.",
        "short",
        {"mean": "avg(rate(stepwatch_workload_cpu_seconds_total{@}[$__rate_interval]))"},
    ),
)

BOARD = Board(
    name="workload",
    description="What one job loses, why, and at which line.",
    since="3h",
    variables=[
        Variable("owner", "workload_state:stepwatch_ranks:count", many=True),
        Variable("workload", "workload_state:stepwatch_ranks:count"),
    ],
    rows={
        "Verdict": _SUMMARY,
        "Steps": _STEPS,
        "Ranks": _RANKS,
        "Kernels": _KERNELS,
        "The hardware's limit": _LIMIT,
        "Memory and host": _MEMORY,
    },
)
