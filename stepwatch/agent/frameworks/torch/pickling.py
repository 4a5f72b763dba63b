"""cloudpickle saves a script's own optimiser class with its methods, and must not meet the agent."""

import functools
import sys
from typing import Any

from stepwatch.agent.imports import WRAPPER_FILE
from stepwatch.agent.process.wrapping import transparent


class _PickledUnwatched(functools.partial[Any]):
    def __reduce__(self) -> Any:
        return functools.partial, (vars(self.func)["__wrapped__"],)


def keep_picklable(kind: Any) -> None:
    code = getattr(vars(kind).get("step"), "__code__", None)
    is_watched = code is not None and code.co_filename == WRAPPER_FILE and "recorder" in code.co_freevars
    if is_watched and (kind.__module__ == "__main__" or "<locals>" in kind.__qualname__):
        kind.step = _picklable(kind.step)


def _picklable(watched: Any) -> Any:
    """Calls `watched`. A pickled copy calls the function that it wraps, and loads with no Stepwatch."""
    original, call = watched.__wrapped__, _PickledUnwatched(watched)
    is_compiling = sys.modules["torch"].compiler.is_compiling

    # It may use no global of ours, which the copy would import.
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        try:
            return call(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    transparent(wrapper, watched).__wrapped__ = original
    return wrapper
