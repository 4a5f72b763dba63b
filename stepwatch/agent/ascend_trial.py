"""For `stepwatch doctor`: one real window on the first NPU, through one interface, in the job's Python."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import shutil
from collections.abc import Callable

from stepwatch.agent import ascend_options, ascend_runtime
from stepwatch.agent.ascend_cann import CannProfiler
from stepwatch.agent.ascend_torch import TorchNpuProfiler
from stepwatch.agent.job import Job
from stepwatch.agent.profilers import Profiler


def main(api: str, folder: str) -> None:
    """Leaves `result.json` and, with torch, `trace.json` there. CANN prints much, so not on the output."""
    try:
        result = _try_torch(folder) if api == "torch" else _try_cann(api)
    except Exception as error:
        result = {"error": str(error) or repr(error)}
    with open(os.path.join(folder, "result.json"), "w") as file:
        json.dump(result, file)


def _try_torch(folder: str) -> dict[str, str]:
    try:
        torch, _ = importlib.import_module("torch"), importlib.import_module("torch_npu")
    except ModuleNotFoundError as error:
        return {"missing": str(error)}
    os.environ.pop(f"{ascend_options.PREFIX}API", None)
    ascend_options.parse("torch", os.environ)
    matrix, job = torch.ones(256, 256).npu(), Job()
    job.npu_device = 0
    profiler = TorchNpuProfiler(job)
    if obstacle := profiler.obstacle():
        return {"obstacle": obstacle}
    _open_window(profiler, lambda: [matrix @ matrix for _ in range(50)])
    export = profiler.stop(export=True)
    assert export is not None
    with export() as trace, open(os.path.join(folder, "trace.json"), "wb") as copy:
        shutil.copyfileobj(trace, copy)
    return {}


def _try_cann(api: str) -> dict[str, str]:
    """With no model to run there are no kernels, so this shows only that each call succeeds."""
    try:
        runtime = ctypes.CDLL(ascend_runtime.LIBRARY, os.RTLD_GLOBAL)
    except OSError as error:
        return {"missing": str(error)}
    os.environ[f"{ascend_options.PREFIX}API"] = api
    ascend_options.parse(api, os.environ)
    for name, argument in (("aclInit", None), ("aclrtSetDevice", 0)):
        if status := getattr(runtime, name)(argument):
            return {"error": f"{name} gave {status}"}
    profiler = CannProfiler(Job())
    if obstacle := profiler.obstacle():
        return {"obstacle": obstacle}
    _open_window(profiler, lambda: None)
    profiler.stop(export=False)
    return {}


def _open_window(profiler: Profiler, work: Callable[[], object]) -> None:
    work()  # the first run of a kernel compiles it
    profiler.synchronize()
    profiler.start(operators=True, shapes=False, memory=False)
    work()
    profiler.synchronize()
