"""Where the agent attaches to torch. Each hook is optional: a torch that lacks one loses only that."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from stepwatch.agent import cupti, pickling
from stepwatch.agent.imports import drop_own_frame, when_imported
from stepwatch.agent.recorder import Recorder
from stepwatch.agent.routine_hooks import around_backward, around_fetch, around_optimizer
from stepwatch.agent.wrapping import around, hide_from_compiler, leave_failed, preceded

# Where checkpoints are written, and the packages that export the same functions.
_SAVERS = {
    "torch.serialization": (("save",), "torch"),
    "torch.distributed.checkpoint.state_dict_saver": (("save", "async_save"), "torch.distributed.checkpoint"),
    "safetensors.torch": (("save_file",), None),
}

# The job's own profilers: what starts each, and what stops it.
_PROFILERS = {
    "torch.autograd.profiler": (("_prepare_profiler", "_enable_profiler"), "_disable_profiler"),
    "torch.autograd.profiler_legacy": (("_enable_profiler_legacy",), "_disable_profiler_legacy"),
}


def install(recorder: Recorder) -> None:
    torch = recorder.torch = sys.modules["torch"]
    # Kineto otherwise prints a line at each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # All of the recorder's entry points share this code.
    hide_from_compiler(Recorder.explicit_step, leave_failed, drop_own_frame, callees=True)

    _hook_optimizers(recorder)
    backward = "_engine_run_backward" if hasattr(torch.autograd, "_engine_run_backward") else "backward"
    setattr(torch.autograd, backward, around_backward(getattr(torch.autograd, backward), recorder))
    _wrap(torch.nn.Module, "eval", recorder.evaluating)

    loaders = sys.modules["torch.utils.data.dataloader"]
    loaders._BaseDataLoaderIter.__next__ = around_fetch(loaders._BaseDataLoaderIter.__next__, recorder)
    _wrap(loaders.DataLoader, "__iter__", recorder.enter_fetch, recorder.leave_iter)

    graph = torch.cuda.CUDAGraph
    _wrap(graph, "capture_begin", recorder.enter_capture)
    _wrap(graph, "capture_end", recorder.leave_capture)
    _wrap(graph, "replay", recorder.enter_replay, recorder.leave_replay)

    for name in _PROFILERS:
        when_imported(name, lambda module: _hook_profiler(module, recorder))
    when_imported("torch._dynamo.callback", lambda module: _hook_compiler(module, recorder))
    when_imported(
        "torch_npu.profiler.profiler_interface", lambda module: _hook_npu_profiler(module, recorder)
    )
    for name in cupti.OTHER_USERS:
        when_imported(name, lambda module: _make_way_for(module, recorder))
    for name in _SAVERS:
        when_imported(name, lambda module: _hook_saver(module, recorder))


def _hook_optimizers(recorder: Recorder) -> None:
    wrappers: weakref.WeakSet[Any] = weakref.WeakSet()

    def watched(step: Any) -> Any:
        wrappers.add(wrapper := around_optimizer(step, recorder))
        return wrapper

    def keep_picklable(kind: Any, *_: Any) -> None:
        if pickling.is_saved_by_value(kind) and vars(kind).get("step") in wrappers:
            kind.step = pickling.picklable(kind.step)

    base = sys.modules["torch.optim.optimizer"].Optimizer
    # A public step hook would break torch.compile's graph, or count nothing inside it.
    profile_hook_step = base.profile_hook_step
    base.profile_hook_step = staticmethod(lambda step: watched(profile_hook_step(step)))
    _wrap(base, "_patch_step_function", recorder.optimizer_created)
    hide_from_compiler(_class_of_first, keep_picklable, callees=True)
    _wrap(base, "_patch_step_function", _class_of_first, keep_picklable)
    # The scaler skips the optimiser after an overflow, but the loop has still taken a step.
    scaler = sys.modules["torch"].amp.GradScaler
    scaler.step = watched(scaler.step)

    # stepwatch.start() may come after optimisers were made.
    used = [kind for kind in _subclasses(base) if getattr(vars(kind).get("step"), "hooked", False)]
    for kind in used:
        kind.step = watched(kind.step)
        keep_picklable(kind)
    for optimizer in [item for item in gc.get_objects() if issubclass(type(item), base)] if used else ():
        recorder.optimizer_created((optimizer,))
        if "step" in vars(optimizer):  # a scheduler's wrapper, which holds the unwatched method
            optimizer.step = _watched_instance_step(optimizer, recorder)


def _watched_instance_step(optimizer: Any, recorder: Recorder) -> Any:
    def enter(_args: Any) -> Any:
        return recorder.enter_optimizer((optimizer,))

    def leave(began: int, _args: Any, result: Any) -> None:
        recorder.leave_optimizer(began, (optimizer,), result)

    hide_from_compiler(enter, leave, callees=True)
    return around(optimizer.step, enter, leave)


def _hook_compiler(module: Any, recorder: Recorder) -> None:
    # Registered callbacks would not survive torch.compiler.reset().
    _precede(module.CompilationCallbackHandler, "run_start_callbacks", recorder.compile_started)
    _precede(module.CompilationCallbackHandler, "run_end_callbacks", recorder.compile_ended)


def _hook_profiler(module: Any, recorder: Recorder) -> None:
    starts, stop = _PROFILERS[module.__name__]
    for start in starts:
        _precede(module, start, recorder.user_profiler_starting)
    _wrap(module, stop, _always, lambda *_: recorder.user_profiler_stopped())


def _hook_npu_profiler(module: Any, recorder: Recorder) -> None:
    from stepwatch.agent.ascend_torch import yield_to_job

    yield_to_job(module, recorder.user_profiler_starting, recorder.user_profiler_stopped)


def _make_way_for(cupti_user: Any, recorder: Recorder) -> None:
    recorder.other_tool_imported()
    if cupti_user.__name__ == cupti.PROTON:
        cupti.share_with_proton()


def _hook_saver(module: Any, recorder: Recorder) -> None:
    names, package_name = _SAVERS[module.__name__]
    package = sys.modules.get(package_name or "")
    for name in names:
        original = getattr(module, name, None)
        _wrap(module, name, recorder.enter_checkpoint, recorder.leave_checkpoint)
        _keep_scriptable(original, getattr(module, name, None))
        if name in getattr(package, "__dict__", ()):
            setattr(package, name, getattr(module, name))


def _keep_scriptable(original: Any, wrapper: Any) -> None:
    """TorchScript knows `torch.save` by its identity."""
    with contextlib.suppress(KeyError, AttributeError):  # it is deprecated, and may go
        builtins = sys.modules["torch.jit._builtins"]
        if (operator := builtins._find_builtin(original)) is not None:
            builtins._register_builtin(wrapper, operator)


def _subclasses(kind: Any) -> set[Any]:
    return {found for child in kind.__subclasses__() for found in (child, *_subclasses(child))}


def _class_of_first(args: Any) -> type:
    return type(args[0])


def _always(_args: Any) -> bool:
    return True


def _wrap(
    owner: Any, name: str, enter: Callable[[Any], Any], leave: Callable[..., None] = lambda *_: None
) -> None:
    if hasattr(owner, name):
        setattr(owner, name, around(getattr(owner, name), enter, leave))


def _precede(owner: Any, name: str, action: Callable[[], None]) -> None:
    if hasattr(owner, name):
        setattr(owner, name, preceded(getattr(owner, name), action))
