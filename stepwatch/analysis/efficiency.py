"""Takes out of the useful time what a busy device wastes: low clocks, fp32 matrix work, unfused kernels."""

from stepwatch.analysis import thresholds
from stepwatch.analysis.evidence import DeviceCounters
from stepwatch.analysis.ledger import Shares
from stepwatch.analysis.results import ComputeMix

FAULT_THROTTLES = frozenset({"thermal", "hardware_slowdown", "power_brake"})


def with_inefficiency(shares: Shares, mix: ComputeMix | None, counters: DeviceCounters | None) -> Shares:
    counters = counters or DeviceCounters()
    useful = shares.get("useful", 0.0)
    throttled = useful * _throttled_ratio(counters)
    useful -= throttled
    precision = useful * _fp32_ratio(mix, counters) * thresholds.TENSOR_CORE_SAVING
    memory_bound = min(
        useful - precision, useful * _streaming_ratio(mix, counters) * thresholds.FUSION_SAVING
    )
    useful -= precision + memory_bound
    return {
        **shares,
        "useful": useful,
        "throttled": throttled,
        "precision": precision,
        "memory_bound": memory_bound,
    }


def while_busy(activity: float | None, counters: DeviceCounters) -> float | None:
    """A counter's mean over the time in which kernels ran."""
    return None if activity is None or not counters.utilization else activity / counters.utilization


def _throttled_ratio(counters: DeviceCounters) -> float:
    if counters.clock_ratio is None or not counters.throttle_reasons:
        return 0.0
    faulty = not FAULT_THROTTLES.isdisjoint(counters.throttle_reasons)
    limit = thresholds.FAULT_CLOCK_RATIO if faulty else thresholds.POLICY_CLOCK_RATIO
    return 1 - counters.clock_ratio if 0 < counters.clock_ratio < limit else 0.0


def _fp32_ratio(mix: ComputeMix | None, counters: DeviceCounters) -> float:
    if mix:
        return mix.fp32_matrix_ratio
    fp32 = while_busy(counters.fp32_active, counters) or 0.0
    return min(1.0, fp32) if fp32 >= thresholds.FP32_BUSY and _tensor_cores_quiet(counters) else 0.0


def _streaming_ratio(mix: ComputeMix | None, counters: DeviceCounters) -> float:
    dram = while_busy(counters.dram_active, counters)
    saturated = dram is not None and dram >= thresholds.DRAM_SATURATED
    if mix is None:
        return min(1.0, dram) if dram and saturated and _tensor_cores_quiet(counters) else 0.0
    if saturated:
        return mix.streaming_ratio if mix.matrix_ratio < thresholds.LITTLE_MATRIX_SHARE else 0.0
    # Names alone prove little: a healthy convnet is mostly normalisation and activation kernels.
    only_streams = (
        mix.matrix_ratio < thresholds.ALMOST_NO_MATRIX_SHARE
        and mix.streaming_ratio >= thresholds.STREAMING_SHARE
    )
    return mix.streaming_ratio if only_streams and (dram is None or dram >= thresholds.DRAM_QUIET) else 0.0


def _tensor_cores_quiet(counters: DeviceCounters) -> bool:
    tensor = while_busy(counters.tensor_active, counters)
    return tensor is not None and tensor < thresholds.TENSOR_QUIET
