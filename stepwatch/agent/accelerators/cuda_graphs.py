"""Keeps CUDA graphs away from the end of a window.

A graph that is launched between the profiler's stop and CUPTI's detach destroys the CUDA context.
"""

import re
import threading
import time
from collections.abc import Callable
from threading import get_ident
from typing import TypeVar

from stepwatch.agent.process.errors import ignoring
from stepwatch.agent.process.files import read_bytes

T = TypeVar("T")

# A held thread goes on after this long, in case the device waits for its graph. CUPTI then stays attached.
HOLD_SECONDS = 30.0
DRAIN_SECONDS = 1.0
# These launch graphs from native code, where no hook can hold them: JAX, TensorFlow, TensorRT,
# ONNX Runtime, Warp and CuPy.
_NATIVE_LAUNCHERS = (
    *(b"/xla_cuda_plugin", b"/libtensorflow_cc", b"/libnvinfer", b"/libonnxruntime_providers_cuda"),
    *(b"/warp.so", b"/cupy/cuda/graph"),
)
_LAUNCH = re.compile(rb'GraphLaunch\w*",\s*"pid":\s*\d+,\s*"tid":\s*(-?\d+)')


class GraphGate:
    """Every launch and capture of torch's graphs passes through it. A window shuts it to start and stop."""

    def __init__(self) -> None:
        self.launches: dict[int, int] = {}  # by thread, since the window opened
        self.capturing: set[int] = set()
        self.launching: set[int] = set()
        self._shut_by: int | None = None
        self._opening = threading.Lock()

    def enter_launch(self, thread: int) -> None:
        """The caller takes the thread out of `launching` afterwards."""
        self._enter(thread, self.launching)
        self.launches[thread] = self.launches.get(thread, 0) + 1

    def capture_began(self) -> None:
        self._enter(get_ident(), self.capturing)

    def capture_ended(self) -> None:
        self.capturing.discard(get_ident())

    def _enter(self, thread: int, inside: set[int]) -> None:
        # This thread and `while_shut` each leave their mark before they look, so one sees the other.
        inside.add(thread)
        while self._shut_by not in (None, thread):
            inside.discard(thread)
            opened = self._opening.acquire(timeout=HOLD_SECONDS)
            inside.add(thread)
            if not opened:
                return
            self._opening.release()

    def while_shut(self, work: Callable[[], T]) -> T | None:
        """None if another thread stays inside a launch, or any is inside a capture."""
        thread, deadline = get_ident(), time.monotonic() + DRAIN_SECONDS
        with self._opening:
            try:
                self._shut_by = thread
                while self.launching - {thread} and time.monotonic() < deadline:
                    time.sleep(0.0005)
                return None if self.capturing or self.launching - {thread} else work()
            finally:
                self._shut_by = None


GATE = GraphGate()


def native_launcher_loaded() -> bool:
    with ignoring(OSError):
        loaded = read_bytes("/proc/self/maps")
        return any(name in loaded for name in _NATIVE_LAUNCHERS)
    return False


def launches_by_other_threads(trace: bytes) -> int:
    """Kineto names a thread by its kernel's id or, if it has run no operator, by 32 bits of its handle."""
    handle = get_ident() & 0xFFFFFFFF
    own = {threading.get_native_id(), handle, (1 << 32) - handle}
    return sum(abs(int(thread)) not in own for thread in _LAUNCH.findall(trace))
