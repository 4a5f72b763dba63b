"""Windows for programs without torch_npu, through CANN's aclprof calls or the Graph Engine's."""

import ctypes
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from typing import Any, BinaryIO

from stepwatch.agent.accelerators import ascend
from stepwatch.agent.job import Job
from stepwatch.agent.tracers import Tracer
from stepwatch.agent.tracers.ascend.capture import Capture, environment_obstacle
from stepwatch.agent.tracers.ascend.options import parse_or_complain

_LIBRARY = "libmsprofiler.so"
_OUTPUT = "PROF_*/mindstudio_profiler_output"
# GE's interface is C++. These are its names as the Itanium ABI spells them.
_GE_SYMBOLS = {
    "Init": "_ZN2ge15aclgrphProfInitEPKcj",
    "CreateConfig": "_ZN2ge23aclgrphProfCreateConfigEPjjNS_22ProfilingAicoreMetricsEPNS_16ProfAicoreEventsEm",
    "Start": "_ZN2ge16aclgrphProfStartEPNS_17aclgrphProfConfigE",
    "Stop": "_ZN2ge15aclgrphProfStopEPNS_17aclgrphProfConfigE",
    "DestroyConfig": "_ZN2ge24aclgrphProfDestroyConfigEPNS_17aclgrphProfConfigE",
    "Finalize": "_ZN2ge19aclgrphProfFinalizeEv",
}
_MEANINGS = {
    100042: "a profiler is running already",
    100043: "no profiler is running",
    148047: "another profiling interface is in use",
    200006: "PROFILING_MODE forbids it",
    200007: "a kind of data is not supported",
}


class _Calls:
    """The six calls that both interfaces have. Raises OSError or AttributeError if they are missing."""

    def __init__(self, api: str) -> None:
        library, config = ctypes.CDLL(_LIBRARY), (c_void_p,)
        parameters: dict[str, tuple[Any, ...]] = {
            "Init": (c_char_p, c_uint32 if api == "ge" else c_size_t),
            "CreateConfig": (ctypes.POINTER(c_uint32), c_uint32, c_int, c_void_p, c_uint64),
            "Start": config,
            "Stop": config,
            "DestroyConfig": config,
            "Finalize": (),
        }
        self._prefix = "aclgrphProf" if api == "ge" else "aclprof"
        self._functions: dict[str, Any] = {}
        for name, types in parameters.items():
            function = getattr(library, _GE_SYMBOLS[name] if api == "ge" else self._prefix + name)
            function.argtypes, function.restype = types, c_void_p if name == "CreateConfig" else c_uint32
            self._functions[name] = function

    def call(self, name: str, *arguments: object) -> None:
        if status := self._functions[name](*arguments):
            meaning = f": {_MEANINGS[status]}" if status in _MEANINGS else ""
            raise RuntimeError(f"{self._prefix}{name} gave {status}{meaning}")

    def create_config(self, devices: tuple[int, ...], metric: int, data_mask: int) -> int:
        ids = (c_uint32 * len(devices))(*devices)
        config: int | None = self._functions["CreateConfig"](ids, len(ids), metric, None, data_mask)
        if config is None:
            raise RuntimeError(f"{self._prefix}CreateConfig refused the devices {list(devices)}")
        return config


class CannTracer(Tracer):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._api = "ge" if ascend.chosen_api() == "ge" else "acl"
        self._options = parse_or_complain(self._api)
        self._has_msprof = shutil.which("msprof") is not None
        self._running: tuple[ExitStack, Capture] | None = None
        self._calls: _Calls | None
        try:
            self._calls = _Calls(self._api)
        except (OSError, AttributeError):
            self._calls = None

    def obstacle(self) -> str | None:
        if self._options is None:
            return "ascend_settings"
        if self._calls is None:
            return "no_msprofiler"
        return environment_obstacle(has_msprof=self._has_msprof)

    def in_use(self) -> bool:
        """CANN cannot be asked about another profiler. With one running, `start` fails."""
        return self._running is not None

    def synchronize(self) -> None:
        ascend.synchronize()

    def start(self, *, operators: bool, shapes: bool, memory: bool) -> None:
        assert self._calls is not None and self._options is not None
        calls, options, capture = self._calls, self._options, Capture()
        devices = options.devices or (self.job.accelerator.index,)
        # Each call that succeeds leaves its counterpart, and all of those run, whichever call fails.
        with ExitStack() as on_error:
            on_error.callback(capture.discard)
            undo = on_error.enter_context(ExitStack())
            path = os.fsencode(capture.folder)
            calls.call("Init", path, len(path))
            undo.callback(calls.call, "Finalize")
            config = calls.create_config(devices, getattr(options.metric, self._api), options.data_mask)
            undo.callback(calls.call, "DestroyConfig", config)
            calls.call("Start", config)
            undo.callback(calls.call, "Stop", config)
            self._running = undo, capture
            on_error.pop_all()

    def stop(self, *, export: bool) -> Callable[[], BinaryIO] | None:
        if self._running is None:
            return None
        (undo, capture), self._running = self._running, None
        with ExitStack() as unless_exported:
            unless_exported.callback(capture.discard)
            undo.close()
            if not export:
                return None
            unless_exported.pop_all()
        command = ["msprof", "--export=on", f"--output={capture.folder}"]
        return partial(
            capture.parse, command, f"{_OUTPUT}/op_summary_*.csv", f"{_OUTPUT}/msprof_[0-9]*[0-9].json"
        )


TRACER = CannTracer
