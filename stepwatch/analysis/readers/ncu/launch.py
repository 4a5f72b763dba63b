"""One launch in an Nsight Compute report, and the roofline's figures from its metrics."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

DURATION = "gpu__time_duration.sum"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
SM_BUSY = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
MEMORY_BUSY = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"
WAVES = "launch__waves_per_multiprocessor"
DEVICE_NAME = "device__attribute_display_name"

_WANTED = re.compile(
    r"(dram__bytes|sm(sp)?__(sass_thread_inst_executed_op_|ops_path_tensor_)|derived__(l1tex|lts|sm(sp)?__inst_executed_pipe_tensor)"
    r"|(lts|l1tex)__t_bytes(?!_)|lts__lts2xbar_cycles_active|l1tex__(lsu_writeback_active|m_xbar2l1tex_read_bytes))"
    r"\w*(\.sum(\.(per_second|per_cycle_elapsed|peak_sustained))?)?"
    r"|\w+__cycles_elapsed\.avg\.per_second"
)
# FLOPs for each instruction. Those in half precision work on pairs.
_INSTRUCTIONS = {
    "fp64": {"dadd": 1, "dmul": 1, "dfma": 2},
    "fp32": {"fadd": 1, "fmul": 1, "ffma": 2, "fadd2": 2, "fmul2": 2, "ffma2": 4},
    "fp16": {"hadd": 2, "hmul": 2, "hfma": 4},
}
# For each level, the counters that may be there, best first, with the bytes that each count stands for.
_TRAFFIC = {
    "dram": (("dram__bytes", 1),),
    "l2": (
        ("lts__lts2xbar_cycles_active", 32),
        ("derived__lts__lts2xbar_bytes", 1),
        ("l1tex__m_xbar2l1tex_read_bytes", 1),
        ("lts__t_bytes", 1),
    ),
    "l1": (
        *((f"derived__l1tex__lsu_writeback_bytes{kind}", 1) for kind in ("_mem_lgds", "_mem_lg", "")),
        *((f"l1tex__lsu_writeback_active{kind}", 128) for kind in ("_mem_lgds", "_mem_lg", "")),
        ("l1tex__t_bytes", 1),
    ),
}
_UNITS = {"dram": "dram", "l2": "lts", "l1": "l1tex"}
_TENSOR = re.compile(
    r"(?P<counter>sm__ops_path_tensor_(op_(?P<instruction>\w+?)_)?src_(?P<source>\w+?)"
    r"(_dst_(?P<result>\w+?))?(_sparsity_(?P<sparsity>on|off))?)\.sum"
)

# What was reached and what could have been, each for a second. The latter may be unknown.
Reach = tuple[float, float | None]


def is_wanted(metric: str) -> bool:
    """A full report has thousands of metrics, some of which are not numbers."""
    return metric in (DURATION, OCCUPANCY, SM_BUSY, MEMORY_BUSY, WAVES) or bool(_WANTED.fullmatch(metric))


@dataclass
class Launch:
    kernel: str
    device_name: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # in base units, and percentages as ratios

    @property
    def seconds(self) -> float:
        return self.metrics.get(DURATION, 0.0)

    def arithmetic(self) -> dict[str, Reach]:
        found: dict[str, Reach] = {}
        for name, weights in _INSTRUCTIONS.items():
            rates = {op: self._instructions(op) for op in weights}
            if any(rate is not None for rate in rates.values()):
                fused = next(op for op in weights if op.endswith("fma"))
                peak = self._peak(f"sm__sass_thread_inst_executed_op_{fused}_pred_on", "sm", weights[fused])
                found[name] = sum(weights[op] * (rate or 0.0) for op, rate in rates.items()), peak
        return found | (self._tensor_paths() or self._tensor_pipe())

    def traffic(self) -> dict[str, Reach]:
        found: dict[str, Reach] = {}
        for level, counters in _TRAFFIC.items():
            for counter, size in counters:
                if (rate := self._rate(counter, _UNITS[level])) is not None:
                    found[level] = rate * size, self._peak(counter, _UNITS[level], size)
                    break
        read, written = self._rate("dram__bytes_read", "dram"), self._rate("dram__bytes_write", "dram")
        if "dram" not in found and read is not None and written is not None:
            found["dram"] = read + written, None
        return found

    def _instructions(self, op: str) -> float | None:
        rates = (
            self._rate(f"{unit}__sass_thread_inst_executed_op_{op}_pred_on", unit) for unit in ("smsp", "sm")
        )
        return next((rate for rate in rates if rate is not None), None)

    def _tensor_paths(self) -> dict[str, Reach]:
        counters = {match["counter"]: match for metric in self.metrics if (match := _TENSOR.match(metric))}
        groups: defaultdict[tuple[str, str | None], list[re.Match[str]]] = defaultdict(list)
        for match in counters.values():
            groups[match["source"], match["sparsity"]].append(match)
        found: dict[str, Reach] = {}
        for source in sorted({source for source, _ in groups}):
            dense, sparse, either = (self._tensor_group(groups[source, kind]) for kind in ("off", "on", None))
            found[f"tensor_{source}"] = max(dense[0], either[0] - sparse[0]), dense[1] or either[1]
            if sparse[0]:
                found[f"tensor_sparse_{source}"] = sparse
        return found

    def _tensor_group(self, counters: list[re.Match[str]]) -> Reach:
        """The counters nest: one that names no instruction, or no result type, holds all those that do."""
        parts: defaultdict[str | None, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for match in counters:
            parts[match["instruction"]][bool(match["result"])] += self._rate(match["counter"], "sm") or 0.0
        rate = max(max(parts.pop(None, [0.0])), sum(map(max, parts.values())))
        return rate, max(
            (self._peak(match["counter"], "sm") or 0.0 for match in counters), default=0.0
        ) or None

    def _tensor_pipe(self) -> dict[str, Reach]:
        """Older releases count instructions of any type."""
        each, most = (
            self.metrics.get(f"derived__{unit}__inst_executed_pipe_tensor_x512") for unit in ("smsp", "sm")
        )
        clock = self._clock("sm")
        return {"tensor": (each * clock, most and most * clock)} if each is not None and clock else {}

    def _rate(self, counter: str, unit: str) -> float | None:
        if (rate := self.metrics.get(f"{counter}.sum.per_second")) is not None:
            return rate
        if (each := self.metrics.get(f"{counter}.sum.per_cycle_elapsed")) is not None and (
            clock := self._clock(unit)
        ):
            return each * clock
        count = self.metrics.get(f"{counter}.sum")
        return None if count is None else count / self.seconds

    def _peak(self, counter: str, unit: str, weight: int = 1) -> float | None:
        return self.metrics.get(f"{counter}.sum.peak_sustained", 0.0) * self._clock(unit) * weight or None

    def _clock(self, unit: str) -> float:
        alike = ("sm", "smsp", "gpc") if unit in ("sm", "smsp", "l1tex") else ()
        clocks = (self.metrics.get(f"{name}__cycles_elapsed.avg.per_second") for name in (unit, *alike))
        return next(filter(None, clocks), 0.0)
