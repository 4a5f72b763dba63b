"""Every private name of torch that Stepwatch uses. A release may drop any, so each has a probe."""

import ctypes
import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple


class Name(NamedTuple):
    """An attribute of a module. Nothing here imports the module."""

    module: str
    path: str

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"

    def find(self) -> Any:
        """None if this torch lacks it."""
        found: Any = sys.modules.get(self.module)
        for part in filter(None, self.path.split(".")):
            found = getattr(found, part, None)
        return found

    def replace(self, wrap: Callable[[Any], Any]) -> None:
        if (original := self.find()) is None:
            raise LookupError(str(self))
        owner, _, attribute = self.path.rpartition(".")
        setattr(Name(self.module, owner).find(), attribute, wrap(original))


# What the hooks wrap.
RUN_BACKWARD = Name("torch.autograd", "_engine_run_backward")
NEXT_BATCH = Name("torch.utils.data.dataloader", "_BaseDataLoaderIter.__next__")
WRAP_STEP = Name("torch.optim.optimizer", "Optimizer.profile_hook_step")
PATCH_STEP = Name("torch.optim.optimizer", "Optimizer._patch_step_function")
COMPILE_START = Name("torch._dynamo.callback", "CompilationCallbackHandler.run_start_callbacks")
COMPILE_END = Name("torch._dynamo.callback", "CompilationCallbackHandler.run_end_callbacks")
WORKER_STARTS = Name("torch.utils.data._utils.worker", "WorkerInfo.__init__")
JOB_PREPARES_PROFILER = Name("torch.autograd.profiler", "_prepare_profiler")
JOB_ENABLES_PROFILER = Name("torch.autograd.profiler", "_enable_profiler")
JOB_DISABLES_PROFILER = Name("torch.autograd.profiler", "_disable_profiler")
JOB_ENABLES_LEGACY_PROFILER = Name("torch.autograd.profiler_legacy", "_enable_profiler_legacy")
JOB_DISABLES_LEGACY_PROFILER = Name("torch.autograd.profiler_legacy", "_disable_profiler_legacy")

# What a window calls. Without any of these, none opens.
PREPARE_PROFILER = Name("torch.autograd", "_prepare_profiler")
ENABLE_PROFILER = Name("torch.autograd", "_enable_profiler")
DISABLE_PROFILER = Name("torch.autograd", "_disable_profiler")
PROFILER_ENABLED = Name("torch.autograd", "_profiler_enabled")
TOGGLE_COLLECTION = Name("torch.autograd", "_toggle_collection_dynamic")
RECORD_OPERATORS = Name("torch.autograd", "_enable_record_function")
RECORD_SCOPE = Name("torch", "_C._profiler.RecordScope")
BACKWARD_TASK = Name("torch", "_C._current_graph_task_id")
SET_COMPILE_STRATEGY = Name("torch", "_C._dynamo.eval_frame.set_code_exec_strategy")
COMPILE_STRATEGY = Name("torch", "_C._dynamo.eval_frame._FrameExecStrategy")
COMPILE_ACTION = Name("torch", "_C._dynamo.eval_frame._FrameAction")
FOR_WINDOWS = (
    *(PREPARE_PROFILER, ENABLE_PROFILER, DISABLE_PROFILER, PROFILER_ENABLED, TOGGLE_COLLECTION),
    *(RECORD_OPERATORS, RECORD_SCOPE, BACKWARD_TASK, SET_COMPILE_STRATEGY, COMPILE_STRATEGY, COMPILE_ACTION),
)

# Only a CUDA build has these.
HAS_CUDA_CONTEXT = Name("torch", "_C._cuda_hasPrimaryContext")
EMPTY_KERNEL = Name("torch", "_C._cuda_sleep")
CUDA_MEMORY_STATS = Name("torch", "_C._cuda_memoryStats")
FOR_CUDA = (HAS_CUDA_CONTEXT, EMPTY_KERNEL, CUDA_MEMORY_STATS)

FIND_SCRIPT_BUILTIN = Name("torch.jit._builtins", "_find_builtin")
REGISTER_SCRIPT_BUILTIN = Name("torch.jit._builtins", "_register_builtin")
FOR_TORCHSCRIPT = (FIND_SCRIPT_BUILTIN, REGISTER_SCRIPT_BUILTIN)

# For naming the collective in a hang. gloo has had a flight recorder since 2.8.
RECORDER_STATUS = Name("torch", "_C._distributed_c10d._dump_fr_trace_json")
NCCL_RECORDER_STATUS = Name("torch", "_C._distributed_c10d._dump_nccl_trace_json")
COLLECTIVES_ISSUED = Name("torch", "_C._distributed_c10d.ProcessGroup._get_sequence_number_for_group")
GROUP_NAMES = Name("torch.distributed.distributed_c10d", "_world.pg_names")
GROUP_RANKS = Name("torch.distributed.distributed_c10d", "_world.pg_group_ranks")
FOR_HANGS = (COLLECTIVES_ISSUED, GROUP_NAMES, GROUP_RANKS)

# For `stepwatch peak`.
INT8_PRODUCT = Name("torch", "_int_mm")
FP8_PRODUCT = Name("torch", "_scaled_mm")

# torch before 2.7 has this in place of the three names for compile strategies.
SKIP_CODE = Name("torch", "_C._dynamo.eval_frame.skip_code")

# The functions whose frames show what a thread is inside of.
MODULE_FRAME = "_call_impl"
WORKER_FRAME = "_worker_loop"
WAIT_FOR_WORKERS_FRAME = "_try_get_data"


def hide_from_dynamo(code: CodeType, callees: bool) -> None:
    set_strategy, strategy, actions = found = [
        name.find() for name in (SET_COMPILE_STRATEGY, COMPILE_STRATEGY, COMPILE_ACTION)
    ]
    if None not in found:
        set_strategy(code, strategy(actions.SKIP, actions.SKIP if callees else actions.DEFAULT))
    elif (skip_code := SKIP_CODE.find()) is not None:
        skip_code(code)


def backward_task() -> Callable[[], int]:
    """A function that gives -1 unless its thread is running a backward pass."""
    return BACKWARD_TASK.find() or (-1).__int__


def sampler_of(iterator: Any) -> Any:
    return getattr(iterator, "_index_sampler", None)


def workers_of(iterator: Any) -> list[int]:
    return [worker.pid for worker in getattr(iterator, "_workers", ())]


def loader_settings(iterator: Any) -> dict[str, Any]:
    return {
        "loader_workers": getattr(iterator, "_num_workers", None),
        "pin_memory": bool(getattr(iterator, "_pin_memory", False)),
        "persistent_workers": bool(getattr(iterator, "_persistent_workers", False)),
        "prefetch_factor": getattr(iterator, "_prefetch_factor", None),
    }


def process_groups() -> list[tuple[Any, str, int]]:
    """Each with its name and size, oldest first."""
    return [
        (group, name, len(GROUP_RANKS.find()[group])) for group, name in GROUP_NAMES.find().copy().items()
    ]


def collectives_issued(group: Any) -> int:
    return int(COLLECTIVES_ISSUED.find()(group))


def version_of(tensor: Any) -> int | None:
    """A number that rises with each write in place."""
    return getattr(tensor, "_version", None)


@functools.cache
def kineto_thread_stopper() -> Callable[[], None] | None:
    """A C function that ends the thread with which Kineto polls for settings."""
    # PyDLL keeps the GIL, so two threads that fork at once do not both join that thread.
    library = ctypes.PyDLL(sys.modules["torch._C"].__file__)
    poller = getattr(library, "_ZN9libkineto12ConfigLoader8instanceEv", None)
    stop = getattr(library, "_ZN9libkineto12ConfigLoader10stopThreadEv", None)
    if poller is None or stop is None:
        return None
    poller.restype, stop.restype = ctypes.c_void_p, None
    return functools.partial(stop, ctypes.c_void_p(poller()))
