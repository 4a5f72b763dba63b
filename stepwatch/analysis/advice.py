"""What to do about each cause, from the job's own facts."""

import re
from collections.abc import Callable

from stepwatch.analysis.case import Case
from stepwatch.analysis.efficiency import FAULT_THROTTLES
from stepwatch.analysis.ncu_command import ncu_command
from stepwatch.analysis.wording import counted

# Each worker holds batches in memory, and a node's idle cores are shared by all of its ranks.
_WORKERS_TO_ADD = 8


def advise(cause: str, case: Case) -> str:
    advice = (_ADVICE | _NPU_ADVICE if case.facts.device == "npu" else _ADVICE)[cause]
    text = advice if isinstance(advice, str) else advice(case)
    kernel = _kernel_behind(cause, case)
    return f"{text} To look inside the longest such kernel: {ncu_command(kernel)}" if kernel else text


def _kernel_behind(cause: str, case: Case) -> str | None:
    mix = case.costs.mix if case.costs else None
    if mix is None or re.search("AMD|Ascend", case.facts.device_name or ""):  # ncu is NVIDIA's
        return None
    return {"precision": mix.fp32_kernel, "memory_bound": mix.streaming_kernel}.get(cause)


def _input(case: Case) -> str:
    facts = case.facts
    workers, cores = facts.loader_workers, facts.idle_cores
    if workers is None:
        return "Load batches in more worker processes (num_workers), or make each sample cheaper to load."
    setup = f"num_workers={workers}"
    if cores is not None and cores < 1:
        first = f"{setup}, and no core is idle: preprocess ahead of time, or give the job more cores."
    elif cores is not None:
        idle = f"{counted(int(cores), 'core is', 'cores are')} idle"
        more = min(int(cores), max(workers, _WORKERS_TO_ADD))
        first = f"{setup}, and {idle}: try num_workers={workers + more}."
    else:
        first = f"{setup}: raise it, or make each sample cheaper to load."
    extras = []
    if facts.pin_memory is False and not case.on_cpu:
        extras.append("pin_memory=True")
    if workers and facts.persistent_workers is False:
        extras.append("persistent_workers=True")
    return f"{first} Also set {' and '.join(extras)}." if extras else first


def _host_code(case: Case) -> str:
    advice = (
        "Make this code cheaper, run it less often, or move it to the loader's workers or another process."
    )
    if case.cost("sync").calls >= 1:
        advice += " The step also waits for the device; without that, queued work could hide some of it."
    return advice


def _launch(case: Case) -> str:
    batch = f" (now {case.facts.batch_size})" if case.facts.batch_size else ""
    larger = f"raise the batch size{batch}"
    if case.on_cpu:
        return f"The operators are too small to outweigh Python: {larger}, or use torch.compile."
    if case.facts.cuda_graphs or (case.costs and case.costs.uses_graphs):
        return f"CUDA graphs are in use already: capture more of the step, fuse small kernels, or {larger}."
    if case.facts.compiled:
        return f'The model is compiled already: add CUDA graphs with mode="reduce-overhead", or {larger}.'
    return f'Launch fewer kernels: use torch.compile(mode="reduce-overhead") or CUDA graphs, or {larger}.'


def _transfer(case: Case) -> str:
    smaller = "Keep what does not change on the device, and send the rest in a smaller type."
    if case.costs and case.costs.pageable_transfers:
        setting = "The loader has pin_memory=False. " if case.facts.pin_memory is False else ""
        return f"{setting}The host memory is pageable: pin it and copy with non_blocking=True. {smaller}"
    return f"Copy on a side stream, one batch ahead, so that compute runs beside it. {smaller}"


def _precision(case: Case) -> str:
    autocast = "under torch.autocast with bfloat16 (float16 before Ampere)"
    if case.facts.tf32 is False:
        return f'TF32 is off: call torch.set_float32_matmul_precision("high"), or run the model {autocast}.'
    return f"Run the model {autocast}."


def _memory_bound(case: Case) -> str:
    if case.facts.compiled:
        return "The model is compiled already: remove graph breaks, use a fused optimiser and 16-bit tensors."
    return "Fuse these kernels with torch.compile, use a fused optimiser, and keep large tensors in 16 bits."


def _throttled(case: Case) -> str:
    if case.counters and not FAULT_THROTTLES.isdisjoint(case.counters.throttle_reasons):
        return "Check this device's cooling and power supply, and move the job if it persists."
    return "Check this device's power limit and clock settings (nvidia-smi -q -d POWER,CLOCK)."


_ADVICE: dict[str, str | Callable[[Case], str]] = {
    "input": _input,
    "host_code": _host_code,
    "launch": _launch,
    "sync": "Keep values on the device and read them together, every few steps. "
    ".item(), .cpu(), printing a tensor and branching on one all wait for the device.",
    "transfer": _transfer,
    "allocator": "Remove torch.cuda.empty_cache() from the loop. If shapes vary or memory is nearly full, "
    "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "gc": "Call gc.collect() less often, and gc.freeze() after set-up so that collections skip what lasts.",
    "checkpoint": "Save less often, or in the background with torch.distributed.checkpoint.async_save.",
    "compile": "Run with TORCH_LOGS=recompiles to see what changes, then pad shapes or mark them dynamic.",
    "communication": "Do more compute for each collective (a larger batch, or accumulation under no_sync()), "
    "and check the interconnect. A slower rank shows here too, so compare the ranks.",
    "precision": _precision,
    "memory_bound": _memory_bound,
    "throttled": _throttled,
}
_NPU_ADVICE: dict[str, str | Callable[[Case], str]] = {
    "launch": "Launch fewer kernels: use torch_npu's fused operators and optimisers or a graph mode, or "
    "raise the batch size. Avoid compiling at run time with torch.npu.set_compile_mode(jit_compile=False).",
    "allocator": "Remove torch.npu.empty_cache() from the loop. If shapes vary or memory is nearly full, "
    "set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True.",
    "memory_bound": "Use torch_npu's fused operators and optimisers, and keep large tensors in 16 bits.",
}
