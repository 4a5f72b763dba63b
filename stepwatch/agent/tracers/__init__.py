"""The profilers that a window can use, behind one interface."""

from collections.abc import Callable
from importlib import import_module
from typing import BinaryIO, TypeVar

from stepwatch.agent.job import Job
from stepwatch.agent.windows.ranges import Ranges
from stepwatch.protocol import Message

T = TypeVar("T")

# A module with a `TRACER`, and the one kind of device for which it is loaded, if it has one. A job gets the
# first that suits it.
TRACERS = (
    ("ascend.torch_npu", "npu"),
    ("ascend.cann", "npu"),
    ("nsight", None),
    ("kineto.tracer", None),
)

# A trace's bytes, or a slow function that makes them. That runs off the training thread.
Trace = BinaryIO | Callable[[], BinaryIO]


class Tracer:
    """Only `obstacle`, `pause` and `supersede` may be called off the training thread."""

    hands_over = False  # another tool keeps the capture, which then has no deadline

    def __init__(self, job: Job) -> None:
        self.job = job

    @staticmethod
    def suits(job: Job) -> bool:
        return True

    def obstacle(self) -> str | None:
        """Why no window can open in this process, if none can."""
        return None

    def risk(self) -> str | None:
        """Why only a window on demand may open, if so. It is asked just before each window."""
        return None

    def refresh(self, *, opening: bool) -> None:
        """Look again at what only the training thread may ask."""

    def in_use(self) -> bool:
        """Whether a capture is running, ours or not."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Wait for the device's queued work."""
        raise NotImplementedError

    def undisturbed(self, work: Callable[[], T]) -> T | None:
        """Run a start or a stop while nothing runs that it could harm. None if that cannot be had now."""
        return work()

    def start(self, *, operators: bool, shapes: bool, memory: bool) -> None:
        raise NotImplementedError

    def stop(self, *, export: bool) -> Trace | None:
        raise NotImplementedError

    def pause(self) -> None:
        """Stop recording as far as that is safe from another thread."""

    def supersede(self) -> None:
        """The job's own profiler is starting on another thread, and cannot wait for ours to stop."""

    def muter(self) -> Callable[[], object]:
        """A builtin that ends the calling thread's recording, where the tracer cannot be stopped."""
        return int

    def ranges(self) -> Ranges:
        return Ranges()

    def figures(self) -> Message:
        """For the message about a window that has just closed."""
        return {}


def tracer_for(job: Job) -> type[Tracer] | None:
    for module, device in TRACERS:
        if device in (None, job.accelerator.kind):
            kind: type[Tracer] = import_module(f"{__name__}.{module}").TRACER
            if kind.suits(job):
                return kind
    return None
