"""CANN's runtime in a job without torch_npu. Nothing here loads or starts it."""

from __future__ import annotations

import ctypes
import os

LIBRARY = "libascendcl.so"

_runtime: ctypes.CDLL | None = None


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
