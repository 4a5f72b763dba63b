"""The one interface behind which a window's profiler sits, and which profiler a job gets."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import BinaryIO, Protocol

from stepwatch.agent import handover
from stepwatch.agent.job import Job, uses_torch_npu
from stepwatch.agent.torch_profiler import TorchProfiler

# An open file with no name, or a slow function that makes one. That runs off the training thread.
Trace = BinaryIO | Callable[[], BinaryIO]


class Profiler(Protocol):
    """Only `obstacle`, `pause` and `supersede` may be called off the training thread."""

    def obstacle(self) -> str | None:
        """Why no window can open in this process, if none can."""

    def risk(self) -> str | None:
        """Why only a window on demand may open, if so. It is asked just before each window."""

    def pause(self) -> None:
        """Stop recording as far as that is safe from another thread."""

    def supersede(self) -> None:
        """The job's own profiler is starting on another thread, and cannot wait for ours to stop."""

    def in_use(self) -> bool:
        """Whether a capture is running, ours or not."""

    def synchronize(self) -> None:
        """Wait for the device's queued work."""

    def start(self, *, operators: bool, shapes: bool, memory: bool) -> None: ...

    def stop(self, *, export: bool) -> Trace | None: ...


def profiler_kind(job: Job) -> Callable[[Job], Profiler] | None:
    if job.npu_device is not None:
        # Only here, so that other jobs do not pay for importing these.
        from stepwatch.agent.ascend_cann import CannProfiler
        from stepwatch.agent.ascend_torch import TorchNpuProfiler

        return TorchNpuProfiler if uses_torch_npu() else CannProfiler
    if not hasattr(sys.modules.get("torch"), "compiler"):
        return None
    return handover.Handover if handover.is_wanted() else TorchProfiler
