"""Where the agent attaches to torch. A torch that lacks one hook's target keeps the other hooks."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from stepwatch.agent import cupti, pickling, private
from stepwatch.agent.alarm import on_main_thread
from stepwatch.agent.errors import ask, ignoring
from stepwatch.agent.imports import drop_own_frame, when_imported
from stepwatch.agent.private import Name
from stepwatch.agent.recorder import Recorder
from stepwatch.agent.routine_hooks import around_backward, around_fetch, around_optimizer, around_replay
from stepwatch.agent.wrapping import around, bracketed, hide_from_compiler, leave_failed


class Hook(NamedTuple):
    target: Name
    wrap: Callable[[Any, Recorder], Any]  # gives what replaces the target
    guards_windows: bool = False  # if so, no window opens without it
    exported_by: str | None = None  # a package that has the same function under the same name

    @property
    def is_always_needed(self) -> bool:
        """torch imports these modules itself, so one that is absent has been renamed."""
        modules = "torch.autograd", "torch.autograd.profiler", "torch.cuda", "torch.utils.data.dataloader"
        return self.target.module in modules


def _profiler_start(original: Any, recorder: Recorder) -> Any:
    return bracketed(original, before=recorder.user_profiler_starting)


def _profiler_stop(original: Any, recorder: Recorder) -> Any:
    return bracketed(original, after=recorder.user_profiler_stopped)


def _capture_begin(original: Any, recorder: Recorder) -> Any:
    return bracketed(original, recorder.capture_beginning, recorder.capture_begun)


def _capture_end(original: Any, recorder: Recorder) -> Any:
    return bracketed(original, after=recorder.capture_ended)


def _graph_hooks(module: str, graph: str) -> tuple[Hook, ...]:
    wraps = {"capture_begin": _capture_begin, "capture_end": _capture_end, "replay": around_replay}
    return tuple(Hook(Name(module, f"{graph}.{method}"), wrap, True) for method, wrap in wraps.items())


def _saver(original: Any, recorder: Recorder) -> Any:
    wrapper = around(original, recorder.enter_checkpoint, recorder.leave_checkpoint)
    # TorchScript knows `torch.save` by its identity.
    find, register = (name.find() for name in private.FOR_TORCHSCRIPT)
    if find is not None and register is not None and (operator := find(original)) is not None:
        register(wrapper, operator)
    return wrapper


def _wrap_step(original: Any, recorder: Recorder) -> Any:
    """A public step hook would break torch.compile's graph, or count nothing inside it."""
    _watch_existing_optimizers(recorder)
    return staticmethod(lambda step: around_optimizer(original(step), recorder))


def _patch_step(original: Any, recorder: Recorder) -> Any:
    hide_from_compiler(_class_of_first, _keep_picklable, callees=True)
    return around(around(original, recorder.optimizer_created), _class_of_first, _keep_picklable)


def _npu_profiler(original: Any, recorder: Recorder) -> Any:
    from stepwatch.agent.ascend_torch import yield_to_job

    return yield_to_job(original, recorder.user_profiler_starting, recorder.user_profiler_stopped)


_DISTRIBUTED = "torch.distributed.checkpoint"
HOOKS = (
    Hook(private.JOB_PREPARES_PROFILER, _profiler_start, guards_windows=True),
    Hook(private.JOB_ENABLES_PROFILER, _profiler_start, guards_windows=True),
    Hook(private.JOB_DISABLES_PROFILER, _profiler_stop, guards_windows=True),
    Hook(private.JOB_ENABLES_LEGACY_PROFILER, _profiler_start, guards_windows=True),
    Hook(private.JOB_DISABLES_LEGACY_PROFILER, _profiler_stop, guards_windows=True),
    Hook(private.NPU_PROFILER, _npu_profiler, guards_windows=True),
    *_graph_hooks("torch.cuda", "CUDAGraph"),
    *_graph_hooks("torch.accelerator.graphs", "Graph"),
    Hook(private.RUN_BACKWARD, around_backward, guards_windows=True),
    # A window that cannot see the loader would blame its wait on the wrong cause.
    Hook(private.NEXT_BATCH, around_fetch, guards_windows=True),
    Hook(
        Name("torch.utils.data", "DataLoader.__iter__"), lambda f, r: around(f, r.enter_fetch, r.leave_iter)
    ),
    Hook(private.WRAP_STEP, _wrap_step),
    Hook(private.PATCH_STEP, _patch_step),
    # The scaler skips the optimiser after an overflow, but the loop has still taken a step.
    Hook(Name("torch.amp", "GradScaler.step"), around_optimizer),
    Hook(Name("torch.nn", "Module.eval"), lambda f, r: around(f, r.evaluating)),
    # Registered callbacks would not survive torch.compiler.reset().
    Hook(private.COMPILE_START, lambda f, r: bracketed(f, r.compile_started)),
    Hook(private.COMPILE_END, lambda f, r: bracketed(f, r.compile_ended)),
    Hook(Name("gc", "collect"), lambda f, r: around(f, r.enter_collect, r.leave_collect)),
    Hook(Name("torch.serialization", "save"), _saver, exported_by="torch"),
    Hook(Name(f"{_DISTRIBUTED}.state_dict_saver", "save"), _saver, exported_by=_DISTRIBUTED),
    Hook(Name(f"{_DISTRIBUTED}.state_dict_saver", "async_save"), _saver, exported_by=_DISTRIBUTED),
    Hook(Name("safetensors.torch", "save_file"), _saver),
)


def install(recorder: Recorder) -> None:
    recorder.torch = sys.modules["torch"]
    # Kineto prints an error in the job when it is used on another thread than the one that loaded it.
    recorder.torch_on_main_thread = on_main_thread()
    # Kineto otherwise prints a line at each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # All of the recorder's entry points share this code.
    hide_from_compiler(
        Recorder.explicit_step, Recorder._alarm_rang, leave_failed, drop_own_frame, callees=True
    )
    for hook in HOOKS:
        if hook.is_always_needed:
            _install(hook, recorder)
        else:
            when_imported(hook.target.module, partial(_install, hook, recorder))
    for name in cupti.OTHER_USERS:
        when_imported(name, partial(_make_way_for, name, recorder))


def _install(hook: Hook, recorder: Recorder) -> None:
    with ignoring(Exception):
        hook.target.replace(lambda original: hook.wrap(original, recorder))
        if (export := Name(hook.exported_by or "", hook.target.path)).find() is not None:
            export.replace(lambda _: hook.target.find())
        return
    if hook.guards_windows:
        recorder.hook_missing(str(hook.target))


def _watch_existing_optimizers(recorder: Recorder) -> None:
    """`stepwatch.start()` may come after optimisers were made."""
    base = sys.modules["torch"].optim.Optimizer
    used = [kind for kind in _subclasses(base) if getattr(vars(kind).get("step"), "hooked", False)]
    for kind in used:
        kind.step = around_optimizer(kind.step, recorder)
        _keep_picklable(kind)
    for optimizer in [item for item in gc.get_objects() if issubclass(type(item), base)] if used else ():
        recorder.optimizer_created((optimizer,))
        if "step" in (ask(vars, optimizer) or ()):  # a scheduler's wrapper, which holds the unwatched method
            optimizer.step = _watched_instance_step(optimizer, recorder)


def _watched_instance_step(optimizer: Any, recorder: Recorder) -> Any:
    def enter(_args: Any) -> Any:
        return recorder.enter_optimizer((optimizer,))

    def leave(began: int, _args: Any, result: Any) -> None:
        recorder.leave_optimizer(began, (optimizer,), result)

    hide_from_compiler(enter, leave, callees=True)
    return around(optimizer.step, enter, leave)


def _keep_picklable(kind: Any, *_: Any) -> None:
    if pickling.needs_help(kind):
        kind.step = pickling.picklable(kind.step)


def _make_way_for(cupti_user: str, recorder: Recorder) -> None:
    recorder.other_tool_imported()
    if cupti_user == cupti.PROTON:
        cupti.share_with_proton()


def _subclasses(kind: Any) -> set[Any]:
    return {found for child in kind.__subclasses__() for found in (child, *_subclasses(child))}


def _class_of_first(args: Any) -> type:
    return type(args[0])
