"""The metrics behind the labels of Nsight Compute's details page."""

import re
from functools import lru_cache

from stepwatch.analysis.readers.ncu import launch

_LABELS = {
    "Duration": launch.DURATION,
    "Achieved Occupancy": launch.OCCUPANCY,
    "Waves Per SM": launch.WAVES,
    "Compute (SM) Throughput": launch.SM_BUSY,
    "SM [%]": launch.SM_BUSY,
    "SOL SM": launch.SM_BUSY,
    "Memory [%]": launch.MEMORY_BUSY,
    "SOL Memory": launch.MEMORY_BUSY,
    "SM Frequency": "sm__cycles_elapsed.avg.per_second",
    "DRAM Frequency": "dram__cycles_elapsed.avg.per_second",
    "L2 Cache Frequency": "lts__cycles_elapsed.avg.per_second",
    "L1/TEX Cache Frequency": "l1tex__cycles_elapsed.avg.per_second",
    "DRAM Bandwidth": "dram__bytes.sum.per_second",
    "Theoretical DRAM Bytes Accessible": "dram__bytes.sum.peak_sustained",
    "L2 Cache Bandwidth": "derived__lts__lts2xbar_bytes.sum.per_second",
    "Theoretical L2 Cache Bytes Accessible": "derived__lts__lts2xbar_bytes.sum.peak_sustained",
    "L1 Cache Bandwidth (Global/Local)": "derived__l1tex__lsu_writeback_bytes.sum.per_second",
    "L1/TEX Cache Bandwidth": "derived__l1tex__lsu_writeback_bytes.sum.per_second",
    "Theoretical L1/TEX Cache Bytes Accessible": "derived__l1tex__lsu_writeback_bytes.sum.peak_sustained",
}
_INSTRUCTION = re.compile(r"(Theoretical )?Predicated-On (\w+) Thread Instructions Executed( Per Cycle)?")
# The suffix of a tensor path's counter, and the one metric of releases that name no paths.
_TENSOR = {
    "Tensor Operations Per Cycle": ("per_cycle_elapsed", "derived__smsp__inst_executed_pipe_tensor_x512"),
    "Theoretical Tensor Operations": ("peak_sustained", "derived__sm__inst_executed_pipe_tensor_x512"),
}


@lru_cache(maxsize=4096)
def metric_of(label: str, item: str, unit: str) -> str:
    """`item` is the part of the chart that the row belongs to. Any other label is taken for a metric."""
    if label == "Memory Throughput":
        return launch.MEMORY_BUSY if unit == "%" else "dram__bytes.sum.per_second"
    if (match := _INSTRUCTION.fullmatch(label)) and (match[1] or match[3]):
        counter = f"__sass_thread_inst_executed_op_{match[2].lower()}_pred_on.sum"
        return f"sm{counter}.peak_sustained" if match[1] else f"smsp{counter}.per_cycle_elapsed"
    if label in _TENSOR:
        suffix, older = _TENSOR[label]
        path = re.search(r"\(([^()]*Src:[^()]*)\)", item)
        return (
            f"sm__ops_path_tensor_{re.sub('[: ,/]+', '_', path[1].lower())}.sum.{suffix}" if path else older
        )
    return _LABELS.get(label, label)
