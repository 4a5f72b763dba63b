"""The job's own `record_function` ranges, which a window's profiler leaves out."""

import sys
import time
from collections.abc import Callable
from typing import Any

from stepwatch.agent.process.errors import ask
from stepwatch.agent.process.wrapping import bracketed, hide_from_compiler
from stepwatch.agent.windows.ranges import Ranges

# torch's own ranges for what the agent stamps anyway.
_ALREADY_STAMPED = ("enumerate(DataLoader)#", "Optimizer.step#", "ProfilerStep#")


def stamp(ranges: Ranges) -> Callable[[], None]:
    kind = sys.modules["torch"].autograd.profiler.record_function
    originals = kind.__enter__, kind.__exit__
    entered: dict[int, tuple[str, int]] = {}

    def entering(args: Any) -> None:
        name = ask(lambda: str(args[0].name)[:200])
        if name is not None and not name.startswith(_ALREADY_STAMPED):
            entered[id(args[0])] = name, time.perf_counter_ns()
            ranges.begin(name)

    def leaving(args: Any) -> None:
        if (found := entered.pop(id(args[0]), None)) is not None:
            ranges.add("user", found[0], found[1])

    def undo() -> None:
        kind.__enter__, kind.__exit__ = originals

    hide_from_compiler(entering, leaving, callees=True)
    kind.__enter__, kind.__exit__ = bracketed(originals[0], entering), bracketed(originals[1], leaving)
    return undo
