"""torch: the hooks, and what it knows about the job."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from stepwatch.agent.accelerators import TORCH_RUNTIMES
from stepwatch.agent.agent import Agent
from stepwatch.agent.frameworks import Framework
from stepwatch.agent.frameworks.torch import collectives, hooks, private, user_ranges
from stepwatch.agent.frameworks.torch.native_stack import inside_torch
from stepwatch.agent.frameworks.torch.steps import parameters_of
from stepwatch.agent.process.errors import ask
from stepwatch.agent.process.frames import outwards
from stepwatch.agent.windows.alarm import on_main_thread
from stepwatch.agent.windows.ranges import Ranges


class Torch(Framework):
    def install(self, agent: Agent) -> None:
        self._torch: Any = sys.modules["torch"]
        self._loaded_on_main_thread = on_main_thread()
        self._steps, self._missing_guards = hooks.install(agent, self)

    def uses_device(self) -> bool:
        runtimes = (getattr(self._torch, name, None) for name in TORCH_RUNTIMES)
        return any(runtime is not None and runtime.is_initialized() for runtime in runtimes)

    def is_helper(self) -> bool:
        return self._torch.utils.data.get_worker_info() is not None

    def facts(self) -> dict[str, Any]:
        return {"torch_version": str(self._torch.__version__), **self._steps.facts}

    def loader_workers(self) -> list[int] | None:
        return epochs.workers if (epochs := self._steps.epochs) else None

    def rank_and_world_size(self) -> tuple[int, int] | None:
        distributed = sys.modules.get("torch.distributed")
        if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
            return None
        return distributed.get_rank(), distributed.get_world_size()

    def groups(self) -> list[dict[str, Any]]:
        return (self.rank_and_world_size() and ask(collectives.groups)) or []

    def device_of(self, optimizer: Any) -> tuple[str, int | None] | None:
        device = ask(lambda: parameters_of(optimizer)[0].device)
        return None if device is None or device.type == "meta" else (device.type, device.index)

    def shapes_of(self, optimizer: Any) -> list[tuple[int, ...]]:
        return [ask(lambda p: tuple(map(int, p.shape)), each) or () for each in parameters_of(optimizer)]

    def obstacle(self) -> str | None:
        if self._missing_guards:
            return "torch_unsupported"
        # Kineto prints an error in the job when it is used on another thread than the one that loaded it.
        return None if self._loaded_on_main_thread else "side_thread"

    def may_open_window(self) -> bool:
        """An operator that spans two windows corrupts the heap, so none opens inside one."""
        if inside_torch():
            return False
        running = {id(frame.f_code) for frame in outwards(sys._getframe(1))}
        # A custom function is one too. Since `apply` may be native, only its `forward` has a frame.
        forwards = (inspect.unwrap(each.forward) for each in hooks.subclasses(self._torch.autograd.Function))
        return running.isdisjoint(id(getattr(each, "__code__", None)) for each in forwards)

    def may_close_window(self) -> bool:
        """torch's native code would go on to use the profiler's state after it was freed."""
        return not inside_torch()

    def holds_up_main_thread(self) -> bool:
        return bool(private.backward_task()() != -1)

    def stamp_user_ranges(self, ranges: Ranges) -> Callable[[], None]:
        return user_ranges.stamp(ranges)


FRAMEWORK = Torch()
