"""What the agent does when the job forks.

Python drops an exception from an at-fork callback, with any signal that it stands for. So the slow work is
done in a wrapper around `os.fork`, and a child of any other fork runs only builtins.
"""

import operator
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from stepwatch.agent.process import threads
from stepwatch.agent.process.errors import ignoring
from stepwatch.agent.process.wrapping import transparent

_THREADS_WARNING = (
    "This process (pid={}) is multi-threaded, use of fork() may lead to deadlocks in the child."
)
_SILENCE = ("ignore", None, DeprecationWarning, None, 0)


def builtins_for_child() -> list[Callable[[], object]]:
    """A list whose builtins, as it is at the moment of a fork, are called in the child."""
    calls: list[Callable[[], object]] = []
    os.register_at_fork(after_in_child=partial(list, map(operator.methodcaller("__call__"), calls)))
    return calls


def around_fork(original: Callable[[], int], before: Callable[[], None]) -> Callable[[], int]:
    def fork() -> int:
        before()
        if sys.version_info < (3, 12):
            return original()
        # Python's warning about threads would count ours, and point at this line. Not `catch_warnings`,
        # after which the job's other warnings would be shown again.
        filters: Any = warnings.filters
        try:
            filters.insert(0, _SILENCE)
            child = original()
        finally:
            filters.remove(_SILENCE)
        if child and threads.job_has_several():
            with ignoring(DeprecationWarning):  # `os.fork` does not raise it either
                warnings.warn(_THREADS_WARNING.format(os.getpid()), DeprecationWarning, stacklevel=2)
        return child

    return transparent(fork, original)
