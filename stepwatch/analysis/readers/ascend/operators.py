"""What an Ascend task is, which pipe holds each operator back, and which fell back to the AI CPU."""

import re
from collections import defaultdict
from functools import lru_cache

from stepwatch.analysis.readers.ascend.tables import Task
from stepwatch.analysis.timeline.classify import kernel_class
from stepwatch.records.analysis import Kernel, PipeBound, PipeUse

COMMUNICATION = "COMMUNICATION"
_MOST_ROWS = 50
_SATURATED = 0.8
_LEAST_TO_BOUND = 0.5
_TRANSFER_PIPES = ("mte1", "mte2", "mte3", "fixpipe")
_MOVES_DATA = re.compile(r"TransData|TensorMove|MemSet|Concat|Slice|Split|Pack|BroadcastTo")


def is_collective(task: Task) -> bool:
    return task.core in ("HCCL", COMMUNICATION) or task.name.startswith("hcom_")


def class_of(task: Task) -> str:
    return "communication" if is_collective(task) else _compute_class(_operator_of(task), task.core)


@lru_cache(maxsize=4096)
def _compute_class(operator: str, core: str) -> str:
    if _MOVES_DATA.match(operator):
        return "copy"
    label = kernel_class(operator)
    if label == "communication":  # fused with a product, and the vendor counts it as compute
        return "matrix"
    return "elementwise" if label == "other" and core == "AI_VECTOR_CORE" else label


def _operator_of(task: Task) -> str:
    return task.operator or _operator_in(task.name)


@lru_cache(maxsize=8192)
def _operator_in(name: str) -> str:
    """aclnnMm_CastAiCore_Cast is a Cast, and trans_TransData_7 a TransData."""
    return re.sub(r"_\d+$", "", name).rpartition("_")[2] or name


def pipe_uses(tasks: list[Task]) -> tuple[PipeUse, ...]:
    groups: defaultdict[tuple[str, str], list[Task]] = defaultdict(list)
    for task in tasks:
        if task.end > task.start and any(task.pipes.values()):
            groups[_operator_of(task), task.core].append(task)
    uses = (_pipe_use(name, core, group) for (name, core), group in groups.items())
    return tuple(sorted(uses, key=lambda use: (-use.seconds, use.name))[:_MOST_ROWS])


def _pipe_use(name: str, core: str, tasks: list[Task]) -> PipeUse:
    nanoseconds = sum(task.end - task.start for task in tasks)

    def busy(pipe: str) -> float:
        return sum(task.pipes.get(pipe, 0.0) * (task.end - task.start) for task in tasks) / nanoseconds

    ratios: dict[PipeBound, float] = {
        "cube": busy("mac"),
        "vector": busy("vec"),
        "scalar": busy("scalar"),
        "transfer": max(map(busy, _TRANSFER_PIPES)),
    }
    return PipeUse(
        name=name,
        core=core,
        calls=len(tasks),
        seconds=nanoseconds / 1e9,
        cube_ratio=ratios["cube"],
        vector_ratio=ratios["vector"],
        scalar_ratio=ratios["scalar"],
        transfer_ratio=ratios["transfer"],
        bound=_bound(ratios),
    )


def _bound(ratios: dict[PipeBound, float]) -> PipeBound:
    # Loads run ahead of a saturated compute pipe, so they look busy too, and faster ones would gain little.
    arithmetic: PipeBound = "cube" if ratios["cube"] >= ratios["vector"] else "vector"
    if ratios[arithmetic] >= _SATURATED:
        return arithmetic
    busiest = max(ratios, key=ratios.__getitem__)
    return busiest if ratios[busiest] >= _LEAST_TO_BOUND else "latency"


def ai_cpu_kernels(tasks: list[Task]) -> tuple[Kernel, ...]:
    durations: defaultdict[str, list[int]] = defaultdict(list)
    for task in tasks:
        # Level 0 records no core, but the name still tells.
        on_ai_cpu = task.core in ("AI_CPU", "AICPU") or (not task.core and "AiCpu_" in task.name)
        if on_ai_cpu and not is_collective(task):
            durations[task.name].append(task.end - task.start)
    kernels = (Kernel(name, len(each), sum(each) / 1e9) for name, each in durations.items())
    return tuple(sorted(kernels, key=lambda kernel: (-kernel.seconds, kernel.name))[:_MOST_ROWS])
