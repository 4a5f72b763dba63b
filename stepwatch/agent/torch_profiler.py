"""torch's profiler, driven through its low-level calls so that it builds no Python events."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from stepwatch.agent import cupti, kineto_thread
from stepwatch.agent.job import Job
from stepwatch.agent.scratch import new_folder

OLDEST_CUDA = (12, 0)
OLDEST_CUDA_WITH_GRAPHS = (12, 6)
# CUPTI takes one subscriber, and these mean that Nsight or dynolog may be it.
_OTHER_TOOLS = (
    "CUDA_INJECTION64_PATH",
    "NSYS_PROFILING_SESSION_ID",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "KINETO_USE_DAEMON",
)


def cuda_obstacle(version: str | None, uses_graphs: bool, environment: Mapping[str, str]) -> str | None:
    """Why CUPTI could not be detached safely after a window, if it could not."""
    if version is None:
        return "unsupported_device"  # ROCm
    release = tuple(int(part) for part in version.split(".")[:2])
    if release < (OLDEST_CUDA_WITH_GRAPHS if uses_graphs else OLDEST_CUDA):
        return "cuda_too_old"
    if environment.get("TEARDOWN_CUPTI") == "0":
        return "teardown_disabled"
    return None


class TorchProfiler:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._torch: Any = sys.modules["torch"]
        self._detach_failed = False

    def obstacle(self) -> str | None:
        torch = self._torch
        if not (
            hasattr(torch._C._dynamo.eval_frame, "set_code_exec_strategy")
            and hasattr(torch._C._profiler, "RecordScope")
            and hasattr(torch.autograd.profiler, "_prepare_profiler")
            and torch.autograd.kineto_available()
        ):
            return "torch_too_old"
        if self._job.other_device is not None:
            return "unsupported_device"
        if any(name in os.environ for name in _OTHER_TOOLS) or any(map(sys.modules.get, cupti.OTHER_USERS)):
            return "other_tool"
        if self._detach_failed:
            return "detach_failed"
        if self._job.cuda_device is None:
            return None
        no_room = "device_memory" if self._job.gpu_room.is_full else None
        return cuda_obstacle(torch.version.cuda, self._job.cuda_graphs, os.environ) or no_room

    def in_use(self) -> bool:
        return bool(self._torch.autograd._profiler_enabled())

    def synchronize(self) -> None:
        if self._job.cuda_device is not None:
            self._torch.cuda.synchronize(self._job.cuda_device)

    def start(self, *, operators: bool, shapes: bool, memory: bool) -> None:
        autograd, scope = self._torch.autograd, self._torch._C._profiler.RecordScope
        # Used only to build the configuration, whose signature changes between releases.
        settings = autograd.profiler.profile(
            use_device=None if self._job.cuda_device is None else "cuda",
            use_cpu=operators,
            use_kineto=True,
            record_shapes=shapes,
            profile_memory=memory,
        )
        config, activities = settings.config(), settings.kineto_activities
        autograd._prepare_profiler(config, activities)
        kineto_thread.end_before_forks()
        # Without user scopes: a record_function that spans two windows corrupts the heap.
        autograd._enable_profiler(config, activities, {scope.FUNCTION, scope.BACKWARD_FUNCTION})

    def stop(self, *, export: bool) -> BinaryIO | None:
        try:
            with _no_kineto_teardown():
                result = self._torch.autograd._disable_profiler()
            return _export(result) if export else None
        finally:
            self._detach()
            kineto_thread.end()

    def _detach(self) -> None:
        if not self._torch.cuda.is_initialized():
            return
        self._job.gpu_room.window_closed()
        detached = False
        try:
            self.synchronize()
            detached = cupti.detach()
        finally:
            self._detach_failed = not detached  # only now, since the reporting thread reads it


@contextmanager
def _no_kineto_teardown() -> Iterator[None]:
    """Kineto's own teardown waits for a later CUDA call, and hangs the exit if none comes."""
    wanted = os.environ.get("TEARDOWN_CUPTI")
    if wanted is not None:
        os.putenv("TEARDOWN_CUPTI", "0")
    try:
        yield
    finally:
        if wanted is not None:
            os.putenv("TEARDOWN_CUPTI", wanted)


def _export(result: Any) -> BinaryIO:
    folder = new_folder()
    try:
        path = os.path.join(folder, "trace.json")
        result.save(path)
        return open(path, "rb")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
