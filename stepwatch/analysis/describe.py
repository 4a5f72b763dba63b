"""A finding's evidence, in numbers."""

from stepwatch.analysis.case import Case
from stepwatch.analysis.costs import micro_batches
from stepwatch.analysis.evidence import DeviceCounters
from stepwatch.analysis.timeline import TIMED_CAUSES
from stepwatch.analysis.wording import counted, duration, size

_ACTIVITIES = {
    "input": "Waiting for batches",
    "gc": "Garbage collection",
    "checkpoint": "Saving checkpoints",
    "compile": "Compiling",
}


def describe(cause: str, share: float, case: Case) -> str:
    if cause in TIMED_CAUSES:
        return _timed(cause, share, case)
    if cause in ("precision", "memory_bound", "throttled"):
        return _inefficient(cause, case)
    calls, each = _calls(cause, case)
    idle = f"{'No operator runs' if case.on_cpu else 'The device is idle'} for {share:.0%} of the time"
    if cause == "host_code":
        return f"{idle}, while other code runs in {counted(calls, 'long gap')} {each}."
    if cause == "sync":
        return f"{idle}: {counted(calls, 'synchronisation')} {each} keep the host from running ahead."
    if cause == "allocator":
        return f"{idle}, in {counted(calls, 'call')} {each} that get or free memory from the driver."
    if cause == "launch":
        mean = case.costs.compute_seconds / (case.cost(cause).calls or 1) if case.costs else 0.0
        noun = "operator" if case.on_cpu else "kernel"
        return f"{idle}, between {counted(calls, noun)} {each} that average {duration(mean)}."
    if cause == "transfer":
        volume = size(case.costs.transfer_bytes * _per_step(case)) if case.costs else "data"
        return f"Copying {volume} {each} to or from the host takes {share:.0%} of the time, with no compute."
    return f"{counted(calls, 'collective')} {each} take {share:.0%} of the time, with no compute beside them."


def _per_step(case: Case) -> float:
    return micro_batches(case.timers) / case.timers.steps if case.timers and case.timers.steps else 1.0


def _calls(cause: str, case: Case) -> tuple[float, str]:
    each = "a step" if case.costs and case.costs.has_steps else "in the trace"
    return case.cost(cause).calls * _per_step(case), each


def _timed(cause: str, share: float, case: Case) -> str:
    timer = case.timer(cause)
    if timer and case.timers:
        seconds, calls = timer.seconds, float(timer.calls)
        stretch = f"in {counted(case.timers.steps, 'step')}"
    else:
        seconds = case.cost(cause).seconds + case.cost(cause).hidden_seconds
        calls, stretch = _calls(cause, case)
    pauses = f"{counted(calls, 'pause')} {stretch}, of {duration(seconds / (calls or 1))} on average"
    return f"{_ACTIVITIES[cause]} holds up training for {share:.0%} of the time: {pauses}."


def _inefficient(cause: str, case: Case) -> str:
    counters = case.counters or DeviceCounters()
    mix = case.costs.mix if case.costs else None
    if cause == "throttled":
        reasons = ", ".join(counters.throttle_reasons)
        return f"The clock runs at {counters.clock_ratio or 0:.0%} of its maximum ({reasons})."
    parts = []
    if mix and cause == "precision":
        parts.append(f"{mix.fp32_matrix_ratio:.0%} of compute time is fp32 matrix work off the tensor cores.")
    elif mix:
        parts.append(
            f"{mix.streaming_ratio:.0%} of compute time is in kernels that only stream memory, "
            f"and {mix.matrix_ratio:.0%} in matrix work."
        )
    unit, activity = (
        ("FP32", counters.fp32_active) if cause == "precision" else ("DRAM", counters.dram_active)
    )
    if activity is not None and counters.tensor_active is not None:
        parts.append(f"{unit} activity is {activity:.0%} and tensor activity {counters.tensor_active:.0%}.")
    return " ".join(parts)
