"""An Ascend NPU, under torch_npu or under CANN's own runtime."""

import ctypes
import os
import sys
from typing import Any

from stepwatch.agent.accelerators import Accelerator, Device

LIBRARY = "libascendcl.so"
API_VARIABLE = "STEPWATCH_ASCEND_API"

_runtime: ctypes.CDLL | None = None


class Npu(Accelerator):
    reads_idle_under_tracer = True

    def memory_statistics(self) -> Any:
        return (
            sys.modules["torch_npu"].npu.memory_stats_as_nested_dict(self.index) if uses_torch_npu() else None
        )


def chosen_api() -> str:
    return os.environ.get(API_VARIABLE, "").strip().lower()


def uses_torch_npu() -> bool:
    """torch imports it by itself wherever it is installed, so a job can choose CANN's own calls instead."""
    return hasattr(sys.modules.get("torch_npu"), "npu") and not chosen_api()


def find(device: Device | None) -> Npu | None:
    if not uses_torch_npu():
        index = (current_device() or 0) if chosen_api() else None if device else current_device()
    elif device is not None and device[0] == "npu":
        index = device[1]
    else:
        npu = sys.modules["torch_npu"].npu
        index = npu.current_device() if npu.is_initialized() else None
        index = index if index is not None and npu.memory_reserved(index) else None
    return None if index is None else Npu("npu", int(index))


def _loaded() -> ctypes.CDLL | None:
    global _runtime
    if _runtime is None:
        try:
            _runtime = ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD | os.RTLD_LAZY)
        except OSError:
            return None
    return _runtime


def current_device() -> int | None:
    """The calling thread's, if it has set one."""
    runtime, device = _loaded(), ctypes.c_int32()
    return device.value if runtime is not None and runtime.aclrtGetDevice(ctypes.byref(device)) == 0 else None


def synchronize() -> None:
    """A GE session keeps its device to itself, and a run of its graph returns only when that is done."""
    if (runtime := _loaded()) is not None and current_device() is not None:
        runtime.aclrtSynchronizeDevice()
