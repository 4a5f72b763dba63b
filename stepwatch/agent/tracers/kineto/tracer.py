"""torch's profiler, driven through its low-level calls so that it builds no Python events."""

import io
import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, BinaryIO, TypeVar

from stepwatch.agent.accelerators import cuda_graphs
from stepwatch.agent.accelerators.cuda_graphs import GATE
from stepwatch.agent.frameworks.torch import private
from stepwatch.agent.job import Job
from stepwatch.agent.process.files import new_folder, read_bytes, remove_folder
from stepwatch.agent.tracers import Tracer
from stepwatch.agent.tracers.kineto import cupti
from stepwatch.agent.tracers.kineto.launch_cost import LaunchCost
from stepwatch.agent.tracers.kineto.memory_budget import CuptiMemoryBudget
from stepwatch.agent.tracers.kineto.redact import redacted
from stepwatch.protocol import Message

T = TypeVar("T")

OLDEST_TORCH = (2, 7)
OLDEST_CUDA = (12, 0)
OLDEST_CUDA_WITH_GRAPHS = (12, 6)
# CUPTI takes one subscriber, and these mean that Nsight or dynolog may be it.
_OTHER_TOOLS = (
    "CUDA_INJECTION64_PATH",
    "NSYS_PROFILING_SESSION_ID",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "KINETO_USE_DAEMON",
)


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


def cuda_obstacle(version: str | None, uses_graphs: bool, environment: Mapping[str, str]) -> str | None:
    """Why CUPTI could not be detached safely after a window, if it could not."""
    if version is None:
        return "unsupported_device"  # ROCm
    if _release(version) < (OLDEST_CUDA_WITH_GRAPHS if uses_graphs else OLDEST_CUDA):
        return "cuda_too_old"
    if environment.get("TEARDOWN_CUPTI") == "0":
        return "teardown_disabled"
    return None


class KinetoTracer(Tracer):
    """A signal handler may raise at any line of `start` or `stop`. Another `stop` then finishes the work."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._memory = CuptiMemoryBudget()
        self._launch_ratio: float | None = None
        self._torch: Any = sys.modules["torch"]
        self._launch_cost = LaunchCost()
        self._settings: Any = None  # from before Kineto is prepared until it is stopped
        self._prepared: list[None] = []
        self._needs_detach = self._left_attached = self._superseded = False
        self._launches_at_stop: dict[int, int] | None = None
        self._pausing, self._paused = threading.Lock(), False
        self._watches_forks = False

    @staticmethod
    def suits(job: Job) -> bool:
        return "torch_version" in job.framework.facts()

    @property
    def _on_gpu(self) -> bool:
        return self.job.accelerator.uses_cupti

    def refresh(self, *, opening: bool) -> None:
        # While the GPU is full the daemon asks for no window, so nothing else would look.
        if self._on_gpu and (opening or self._memory.is_full) and not GATE.capturing:
            gpu = self.job.accelerator
            self._memory.look(self._torch.cuda.mem_get_info(gpu.index)[0], gpu.allocator())

    def undisturbed(self, work: Callable[[], T]) -> T | None:
        return GATE.while_shut(work)

    def muter(self) -> Callable[[], object]:
        return partial(private.RECORD_OPERATORS.find(), False)

    def figures(self) -> Message:
        return {"room_used_ratio": self._memory.used_ratio, "launch_ratio": self._launch_ratio}

    def obstacle(self) -> str | None:
        torch = self._torch
        if _release(str(torch.__version__)) < OLDEST_TORCH or not torch.autograd.kineto_available():
            return "torch_too_old"
        if any(name.find() is None for name in private.FOR_WINDOWS):
            return "torch_unsupported"
        if self.job.accelerator.kind != "cpu" and not self._on_gpu:
            return "unsupported_device"
        if any(name in os.environ for name in _OTHER_TOOLS) or any(map(sys.modules.get, cupti.OTHER_USERS)):
            return "other_tool"
        if self._left_attached:
            return "detach_failed"
        if not self._on_gpu:
            return None
        if private.HAS_CUDA_CONTEXT.find() is None:
            return "torch_unsupported"
        no_room = "device_memory" if self._memory.is_full else None
        return cuda_obstacle(torch.version.cuda, self.job.cuda_graphs, os.environ) or no_room

    def risk(self) -> str | None:
        if not self._on_gpu:
            return None
        if cuda_graphs.native_launcher_loaded():
            return "native_graphs"
        return None if cupti.survives_detaching() else "cupti_untested"

    def in_use(self) -> bool:
        return bool(private.PROFILER_ENABLED.find()())

    def synchronize(self) -> None:
        """Every device, since a graph on any of them may still be running."""
        if self._torch.cuda.is_initialized():
            has_context = private.HAS_CUDA_CONTEXT.find() or bool
            for device in filter(has_context, range(self._torch.cuda.device_count())):
                self._torch.cuda.synchronize(device)

    def start(self, *, operators: bool, shapes: bool, memory: bool) -> None:
        if self._on_gpu:
            self._launch_cost.measure_before()
        GATE.launches.clear()
        self._launches_at_stop, self._prepared = None, []
        self._superseded = self._paused = False
        # This is used only to build the configuration, whose signature changes between releases.
        settings = self._torch.autograd.profiler.profile(
            use_device=self.job.accelerator.kind if self._on_gpu else None,
            use_cpu=operators,
            use_kineto=True,
            record_shapes=shapes,
            profile_memory=memory,
        )
        self._settings, self._needs_detach = settings, self._torch.cuda.is_initialized()
        _without_teardown(self._enable)

    def _enable(self) -> None:
        config, activities = self._settings.config(), self._settings.kineto_activities
        if self._superseded or not self._prepared:
            # Preparing twice prints a warning. No signal handler can come between this call and its note.
            self._prepared.extend(map(private.PREPARE_PROFILER.find(), [config], [activities]))
        if not self._watches_forks and (stop_thread := private.kineto_thread_stopper()) is not None:
            # A forked child would wait at its exit, for ever, for the thread that Kineto has now started.
            self._watches_forks = True
            os.register_at_fork(before=stop_thread)
        if not self.in_use():
            # There are no user scopes, since a record_function that spans two windows corrupts the heap.
            scope = private.RECORD_SCOPE.find()
            private.ENABLE_PROFILER.find()(config, activities, {scope.FUNCTION, scope.BACKWARD_FUNCTION})

    def pause(self) -> None:
        """The training thread is stuck in native code, while CUPTI records the other threads' work."""
        with self._pausing:
            if self._needs_detach and self._launches_at_stop is None and not self._superseded:
                self._launches_at_stop = GATE.launches.copy()
                self._set_paused(True)

    def _set_paused(self, paused: bool) -> None:
        private.TOGGLE_COLLECTION.find()(not paused, {self._torch.profiler.ProfilerActivity.CUDA})
        self._paused = paused

    def supersede(self) -> None:
        is_recording = self._prepared and not self._superseded
        self._superseded, self._needs_detach = True, False
        if is_recording and (settings := self._settings) is not None and not self.in_use():
            # Kineto would cancel our session, and that raises on a thread with no profiler. So this one joins
            # the session and ends it.
            private.ENABLE_PROFILER.find()(settings.config(), settings.kineto_activities)
            _without_teardown(private.DISABLE_PROFILER.find())

    def stop(self, *, export: bool) -> BinaryIO | None:
        with self._pausing:
            if self._launches_at_stop is None:
                self._launches_at_stop = GATE.launches.copy()
        folder = new_folder()
        try:
            if self._paused and not self._superseded:
                # Kineto drops the buffers that a pause has flushed, unless a recorded call opens a new one.
                self._set_paused(False)
                self.synchronize()
            result = _without_teardown(self._disable) if self._settings is not None else None
            if result is None or not (export or self._needs_detach):
                return None
            result.save(path := os.path.join(folder, "trace.json"))
            del result  # its events take several times the memory of the file
            trace = read_bytes(path)
            if self._needs_detach and self._saw_native_launches(trace):
                self._needs_detach, self._left_attached = False, True
            return io.BytesIO(redacted(trace)) if export else None
        finally:
            self._detach()
            remove_folder(folder)
            if (stop_thread := private.kineto_thread_stopper()) is not None:
                stop_thread()

    def _disable(self) -> Any:
        disable = private.DISABLE_PROFILER.find()
        # Stopping a session that has not fully started, or that another has replaced, would crash.
        if self._superseded or not self.in_use():
            self._enable()
        if self._superseded:
            private.RECORD_OPERATORS.find()(True)
        self._settings = None
        return disable()

    def _saw_native_launches(self, trace: bytes) -> bool:
        """Such a thread did not pass the gate, so it may have launched a graph since the stop."""
        own = threading.get_ident()
        through_gate = sum(count for thread, count in GATE.launches.items() if thread != own)
        return cuda_graphs.launches_by_other_threads(trace) > through_gate

    def _detach(self) -> None:
        if not self._needs_detach or self._settings is not None:
            return
        self.synchronize()
        # Left attached, CUPTI only slows launches. A detach after a graph's launch would kill the job.
        safe = self._launches_at_stop == GATE.launches
        self._left_attached, self._needs_detach = not (safe and cupti.detach()), False
        self._memory.window_closed()
        if self._on_gpu:
            self._launch_ratio = self._launch_cost.ratio()


TRACER = KinetoTracer


def _without_teardown(call: Callable[[], T]) -> T:
    """Kineto's own teardown waits for a later CUDA call, and hangs the exit if none comes."""
    wanted = os.environ.get("TEARDOWN_CUPTI")
    try:
        os.putenv("TEARDOWN_CUPTI", "0")
        return call()
    finally:
        if wanted is None:
            os.unsetenv("TEARDOWN_CUPTI")
        else:
            os.putenv("TEARDOWN_CUPTI", wanted)
