"""Where the agent attaches to torch. A torch that lacks one hook's target keeps the other hooks."""

import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

from stepwatch.agent.accelerators.cuda_graphs import GATE
from stepwatch.agent.agent import Agent
from stepwatch.agent.frameworks import Framework
from stepwatch.agent.frameworks.torch import pickling, private
from stepwatch.agent.frameworks.torch.private import Name
from stepwatch.agent.frameworks.torch.step_hooks import around_backward, around_fetch, around_optimizer
from stepwatch.agent.frameworks.torch.steps import Steps
from stepwatch.agent.imports import drop_own_frame, when_imported
from stepwatch.agent.process import wrapping
from stepwatch.agent.process.errors import ask, ignoring
from stepwatch.agent.process.wrapping import bracketed, hide_from_compiler, timed, transparent
from stepwatch.agent.tracers.ascend import job_profiler
from stepwatch.agent.tracers.kineto import cupti
from stepwatch.agent.workers import start_answering

Wrap = Callable[[Any, Agent, Steps], Any]


class Hook(NamedTuple):
    target: Name
    wrap: Wrap  # gives what replaces the target
    guards_windows: bool = False  # if so, no window opens without it
    exported_by: str = ""  # a package that has the same function under the same name

    @property
    def is_always_needed(self) -> bool:
        """torch imports these modules itself, so one that is absent has been renamed."""
        modules = "torch.autograd", "torch.autograd.profiler", "torch.cuda", "torch.utils.data.dataloader"
        return self.target.module in modules


def _timed(ended: Callable[..., None], name: str = "") -> Wrap:
    return lambda original, agent, steps: timed(original, agent, ended.__get__(steps), name)


def _bracketed(before: Callable[..., None] | None = None, after: Callable[..., None] | None = None) -> Wrap:
    return lambda original, agent, steps: bracketed(
        original,
        before and agent.guarded(before.__get__(steps)),
        after and agent.guarded(after.__get__(steps)),
    )


def _profiler_start(original: Any, agent: Agent, _steps: Steps) -> Any:
    return bracketed(original, before=agent.user_profiler_starting)


def _profiler_stop(original: Any, agent: Agent, _steps: Steps) -> Any:
    return bracketed(original, after=agent.user_profiler_stopped)


def _replay(original: Any, agent: Agent, steps: Steps) -> Any:
    is_traced = wrapping.is_traced

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(*args, **kwargs)
        thread = get_ident()
        try:
            GATE.enter_launch(thread)
            return original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            GATE.launching.discard(thread)

    hide_from_compiler(GATE.enter_launch, callees=True)
    return timed(transparent(wrapper, original), agent, steps.replay)


def _graph_hooks(module: str, graph: str) -> tuple[Hook, ...]:
    wraps = {
        "capture_begin": _bracketed(Steps.capture_starting, Steps.capture_started),
        "capture_end": _bracketed(after=Steps.capture_ended),
        "replay": _replay,
    }
    return tuple(Hook(Name(module, f"{graph}.{method}"), wrap, True) for method, wrap in wraps.items())


def _saver(original: Any, agent: Agent, _steps: Steps) -> Any:
    wrapper = timed(original, agent, lambda began, *_: agent.recorder.timer_ended("checkpoint", began))
    # TorchScript knows `torch.save` by its identity.
    find, register = (name.find() for name in private.FOR_TORCHSCRIPT)
    if find is not None and register is not None and (operator := find(original)) is not None:
        register(wrapper, operator)
    return wrapper


def _collect(original: Any, agent: Agent, _steps: Steps) -> Any:
    """Only a call of `gc.collect` has a line to blame. Python's own collections come at any line."""
    return timed(original, agent, lambda began, *_: agent.recorder.blame("gc", began))


def _wrap_step(original: Any, agent: Agent, steps: Steps) -> Any:
    """A public step hook would break torch.compile's graph, or count nothing inside it."""
    # `stepwatch.start()` may come after optimisers were made.
    base = sys.modules["torch"].optim.Optimizer
    used = [kind for kind in subclasses(base) if getattr(vars(kind).get("step"), "hooked", False)]
    for kind in used:
        kind.step = around_optimizer(kind.step, agent, steps)
        pickling.keep_picklable(kind)
    for each in [item for item in gc.get_objects() if issubclass(type(item), base)] if used else ():
        steps.optimizer_created((each,))
        if "step" in (ask(vars, each) or ()):  # a scheduler's wrapper, which holds the unwatched method
            each.step = _watch_bound_step(each, agent, steps)
    return staticmethod(lambda step: around_optimizer(original(step), agent, steps))


def _watch_bound_step(optimizer: Any, agent: Agent, steps: Steps) -> Any:
    return timed(optimizer.step, agent, lambda began, _, result: steps.optimizer(began, (optimizer,), result))


def _optimizer_created(steps: Steps, args: Any, _succeeded: bool) -> None:
    pickling.keep_picklable(type(args[0]))
    steps.optimizer_created(args)


_DISTRIBUTED = "torch.distributed.checkpoint"
HOOKS = (
    Hook(private.JOB_PREPARES_PROFILER, _profiler_start, guards_windows=True),
    Hook(private.JOB_ENABLES_PROFILER, _profiler_start, guards_windows=True),
    Hook(private.JOB_DISABLES_PROFILER, _profiler_stop, guards_windows=True),
    Hook(private.JOB_ENABLES_LEGACY_PROFILER, _profiler_start, guards_windows=True),
    Hook(private.JOB_DISABLES_LEGACY_PROFILER, _profiler_stop, guards_windows=True),
    Hook(job_profiler.PROFILE, job_profiler.watch_profiles, guards_windows=True),
    Hook(job_profiler.HANDLER, job_profiler.watch_destination, True, exported_by=job_profiler.PACKAGE),
    *_graph_hooks("torch.cuda", "CUDAGraph"),
    *_graph_hooks("torch.accelerator.graphs", "Graph"),
    # A window that cannot see these two would blame their time on the wrong cause.
    Hook(private.RUN_BACKWARD, around_backward, guards_windows=True),
    Hook(private.NEXT_BATCH, around_fetch, guards_windows=True),
    Hook(Name("torch.utils.data", "DataLoader.__iter__"), _timed(Steps.start_loader, "input")),
    Hook(Name("torch.utils.data", "DataLoader.__init__"), _bracketed(before=Steps.loader_made)),
    # The agent is off in a worker, so this does not go through it.
    Hook(private.WORKER_STARTS, lambda original, agent, steps: bracketed(original, before=start_answering)),
    Hook(Name("torch.autograd", "set_detect_anomaly.__init__"), _bracketed(after=Steps.anomaly_set)),
    Hook(Name("torch.autograd", "detect_anomaly.__enter__"), _bracketed(after=Steps.anomaly_set)),
    Hook(private.WRAP_STEP, _wrap_step),
    Hook(private.PATCH_STEP, _bracketed(after=_optimizer_created)),
    # The scaler skips the optimiser after an overflow, but the loop has still taken a step.
    Hook(Name("torch.amp", "GradScaler.step"), _timed(Steps.scaled_optimizer, "optimizer")),
    Hook(Name("torch.nn", "Module.eval"), _timed(Steps.evaluating)),
    Hook(Name("torch.nn", "Module.register_parameter"), _timed(Steps.parameter_made)),
    # Registered callbacks would not survive torch.compiler.reset().
    Hook(private.COMPILE_START, _bracketed(Steps.compile_started)),
    Hook(private.COMPILE_END, _bracketed(Steps.compile_ended)),
    Hook(Name("gc", "collect"), _collect),
    Hook(Name("torch.serialization", "save"), _saver, exported_by="torch"),
    Hook(Name(f"{_DISTRIBUTED}.state_dict_saver", "save"), _saver, exported_by=_DISTRIBUTED),
    Hook(Name(f"{_DISTRIBUTED}.state_dict_saver", "async_save"), _saver, exported_by=_DISTRIBUTED),
    Hook(Name("safetensors.torch", "save_file"), _saver),
)


def install(agent: Agent, framework: Framework) -> tuple[Steps, list[Name]]:
    """Also gives the list of the guarding hooks that could not be installed. A later import may add to it."""
    # Kineto otherwise prints a line at each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    wrapping.use_compiler(sys.modules["torch"].compiler.is_dynamo_compiling, private.hide_from_dynamo)
    steps, missing = Steps(agent, framework), []
    agent.before_exit.append(steps.catch_up)

    def install_one(hook: Hook) -> None:
        with ignoring(Exception):
            hook.target.replace(lambda original: hook.wrap(original, agent, steps))
            if (export := Name(hook.exported_by, hook.target.path)).find() is not None:
                export.replace(lambda _: hook.target.find())
            return
        if hook.guards_windows:
            missing.append(hook.target)
            agent.windows.make_way("interrupted")

    for hook in HOOKS:
        if hook.is_always_needed:
            install_one(hook)
        else:
            when_imported(hook.target.module, partial(install_one, hook))
    for name in cupti.OTHER_USERS:
        when_imported(name, partial(_make_way_for, name, agent))
    return steps, missing


def _make_way_for(cupti_user: str, agent: Agent) -> None:
    """An open window closes before the tool can start. From then on the import itself is the obstacle."""
    agent.user_profiler_starting()
    agent.user_profiler_stopped()
    if cupti_user == cupti.PROTON:
        cupti.share_with_proton()


def subclasses(kind: Any) -> set[Any]:
    return {found for child in kind.__subclasses__() for found in (child, *subclasses(child))}
