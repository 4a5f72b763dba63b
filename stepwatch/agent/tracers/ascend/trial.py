"""For `stepwatch doctor`: one real window on the first NPU, through one interface, in the job's Python."""

import ctypes
import importlib
import json
import os
import shutil
from collections.abc import Callable

from stepwatch.agent.accelerators import ascend
from stepwatch.agent.frameworks import Framework
from stepwatch.agent.job import Job
from stepwatch.agent.tracers import Tracer
from stepwatch.agent.tracers.ascend import options
from stepwatch.agent.tracers.ascend.cann import CannTracer
from stepwatch.agent.tracers.ascend.torch_npu import TorchNpuTracer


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
    os.environ.pop(f"{options.PREFIX}API", None)
    options.parse("torch", os.environ)
    matrix, job = torch.ones(256, 256).npu(), Job(Framework())
    profiler = TorchNpuTracer(job)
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
        runtime = ctypes.CDLL(ascend.LIBRARY, os.RTLD_GLOBAL)
    except OSError as error:
        return {"missing": str(error)}
    os.environ[f"{options.PREFIX}API"] = api
    options.parse(api, os.environ)
    for name, argument in (("aclInit", None), ("aclrtSetDevice", 0)):
        if status := getattr(runtime, name)(argument):
            return {"error": f"{name} gave {status}"}
    profiler = CannTracer(Job(Framework()))
    if obstacle := profiler.obstacle():
        return {"obstacle": obstacle}
    _open_window(profiler, lambda: None)
    profiler.stop(export=False)
    return {}


def _open_window(profiler: Tracer, work: Callable[[], object]) -> None:
    work()  # the first run of a kernel compiles it
    profiler.synchronize()
    profiler.start(operators=True, shapes=False, memory=False)
    work()
    profiler.synchronize()
