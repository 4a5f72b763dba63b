"""Detaching CUPTI, and keeping graphs and other tools away from that, with C doubles of NVIDIA's library."""

import ctypes
import importlib
import json
import os
import sys
import threading
import time
from types import SimpleNamespace

import pytest
import torch

from stepwatch.agent.accelerators import cuda_graphs
from stepwatch.agent.accelerators.cuda import Cuda
from stepwatch.agent.accelerators.cuda_graphs import GATE
from stepwatch.agent.tracers.kineto import cupti
from stepwatch.agent.tracers.kineto.tracer import cuda_obstacle
from tests.support.in_job import in_job, stuck_in_native_code
from tests.support.tools import build_library
from tests.support.waiting import wait_for

DOUBLE = """
int attached = 1, version = 130000, status = 0;
void cuptiGetVersion(int *out) { *out = version; }
void cuptiActivityFlushAll() {}
int cuptiFinalize() { attached = 0; return status; }
"""
RELEASES = (98, 99, 11)  # none that a torch under test could have loaded


def build_doubles(node):
    for name in [*(f"libcupti.so.{release}" for release in RELEASES), "libnvinfer.so.1"]:
        build_library(node.folder / name, DOUBLE, f"-Wl,-soname,{name}")
    for package in ("cupti", "triton/profiler"):  # these need a GPU
        (node.folder / "gpu_only" / package).mkdir(parents=True)
        (node.folder / "gpu_only" / package / "__init__.py").touch()


class Gpu:
    """Makes torch's CPU build answer as one with a GPU, whose CUPTI is the doubles."""

    def __init__(self, loop, cuda="13.0"):
        self.copies = [ctypes.CDLL(f"./libcupti.so.{release}") for release in RELEASES]
        # A CUDA build of torch has loaded a real one, which crashes if it is called with no driver.
        doubles = [found for found in cupti._loaded_copies() if hasattr(found, "attached")]
        cupti._loaded_copies = lambda: doubles
        sys.path.insert(0, "gpu_only")
        self.free_bytes = 40 << 30
        torch.version.cuda = cuda
        torch.cuda.is_initialized = lambda: True
        torch.cuda.mem_get_info = lambda device: (self.free_bytes, 80 << 30)
        torch._C._cuda_hasPrimaryContext = bool
        torch._C._cuda_sleep = int
        torch._C._cuda_memoryStats = loop.batch.view  # raises, as it does under a pluggable allocator
        settings = torch.autograd.profiler.profile
        torch.autograd.profiler.profile = lambda **given: settings(
            **given | {"use_device": None, "use_cpu": True}
        )
        loop.agent.job.accelerator = Cuda("cuda", 0)

    def variable(self, name):
        return [ctypes.c_int.in_dll(copy, name) for copy in self.copies]

    @property
    def attached(self):
        return [each.value for each in self.variable("attached")]


@in_job(prepare=build_doubles)
def test_every_loaded_copy_is_detached_and_a_failure_ends_windows(loop):
    gpu = Gpu(loop)
    assert loop.outcome() == "ok" and gpu.attached == [0, 0, 0]
    gpu.variable("status")[0].value = 1
    assert [loop.outcome(), loop.outcome()] == ["ok", "detach_failed"]


class Graph(torch.cuda.CUDAGraph):
    """It has the hooked methods of the real class, and a `launch` in place of the driver."""

    def __new__(cls, launch):
        base = torch.cuda.CUDAGraph.__mro__[1]
        base.replay = lambda self: self.launch()
        base.capture_begin = base.capture_end = lambda self, **_: None
        base.__new__ = lambda kind, *_: object.__new__(kind)
        return super().__new__(cls)

    def __init__(self, launch):
        self.launch = launch

    def __del__(self):
        pass


@pytest.mark.skipif(torch.version.cuda is not None, reason="a CUDA build's graph class cannot be replaced")
@in_job(prepare=build_doubles)
def test_no_graph_is_launched_or_captured_between_the_stop_and_the_detach(loop):
    Gpu(loop)
    state = SimpleNamespace(stopped=False, running=True, launches=[])
    stop, detach = torch.autograd._disable_profiler, cupti.detach
    torch.autograd._disable_profiler = lambda: setattr(state, "stopped", True) or stop()
    cupti.detach = lambda: setattr(state, "stopped", False) or detach()

    def launch():
        before = state.stopped
        os.sched_yield()
        state.launches.append(before or state.stopped)

    def replay():
        while state.running:
            graph.replay()

    graph = Graph(launch)
    (thread := threading.Thread(target=replay)).start()
    windows = 0
    while windows < 20 or len(state.launches) <= 100:  # a crowded machine gives that thread few turns
        assert loop.outcome() == "ok"
        windows += 1
    state.running = False
    thread.join()
    assert not any(state.launches)

    (thread := threading.Thread(target=graph.capture_begin)).start()
    thread.join()
    loop.ask()
    loop.steps(20)
    assert loop.windows.open is None and not loop.windows.results


@in_job(prepare=build_doubles)
def test_cupti_stays_attached_if_a_thread_launches_graphs_past_the_gate(loop):
    gpu, stop = Gpu(loop), torch.autograd._disable_profiler

    def with_a_launch_by(thread):
        event = {"ph": "X", "name": "cudaGraphLaunch", "pid": 1, "tid": thread}

        def save(path):
            with open(path, "w") as file:
                json.dump({"traceEvents": [event]}, file)

        torch.autograd._disable_profiler = lambda: stop() and SimpleNamespace(save=save)
        for each in gpu.variable("attached"):
            each.value = 1
        return loop.outcome(), gpu.attached

    assert with_a_launch_by(threading.get_native_id()) == ("ok", [0, 0, 0])
    assert with_a_launch_by(ctypes.c_int32(threading.get_ident()).value) == ("ok", [0, 0, 0])
    assert with_a_launch_by(1) == ("ok", [1, 1, 1])
    assert loop.outcome() == "detach_failed"


@in_job(prepare=build_doubles)
def test_recording_is_paused_while_the_main_thread_is_stuck_and_memory_grows(loop):
    gpu, toggles, paused = Gpu(loop), [], []
    torch.autograd._toggle_collection_dynamic = lambda enable, _: toggles.append(enable)

    def grow():
        kept = []
        loop.overrun_window(max_event_bytes=1 << 20)
        wait_for(lambda: kept.append(b"x" * (1 << 20)) or toggles)
        paused.append(time.time_ns())
        GATE.enter_launch(0)
        GATE.launching.clear()

    loop.open_window()
    stuck_in_native_code(during=grow)
    record = loop.result(lambda: None)[1]
    assert toggles == [False, True], "Kineto drops what it has recorded if it is stopped while paused"
    assert record["unit"] == "fragment" and record["marks_ns"][-1] < paused[0], (
        "the pause would pass for idle"
    )
    assert gpu.attached == [1, 1, 1], "a graph ran after the recording had stopped"


@pytest.mark.parametrize("risk", ["native_graphs", "cupti_untested"])
@in_job(prepare=build_doubles)
def test_where_the_detach_is_not_known_to_be_safe_only_windows_on_demand_open(loop, risk):
    gpu = Gpu(loop)
    assert loop.outcome(reason="scheduled") == "ok" and not cuda_graphs.native_launcher_loaded()
    if risk == "native_graphs":
        ctypes.CDLL("./libnvinfer.so.1")
    else:
        gpu.variable("version")[0].value = cupti.NEWEST_TESTED_VERSION + 1
    assert loop.outcome(reason="scheduled") == loop.report()["risk"] == risk
    assert loop.outcome(reason="demand") == "ok"


@in_job(prepare=build_doubles)
def test_a_window_reports_launches_that_it_has_left_slower(loop):
    Gpu(loop)
    torch._C._cuda_sleep = lambda _: sum(range(200))
    before = loop.window()[0]["launch_ratio"]
    torch._C._cuda_sleep = lambda _: sum(range(20_000))
    assert loop.window()[0]["launch_ratio"] > 10 * before


@in_job(prepare=build_doubles)
def test_a_full_gpu_gets_no_window_until_the_job_frees_memory(loop):
    gpu = Gpu(loop)
    gpu.free_bytes = 10 << 20
    assert loop.outcome() == "device_memory"
    for gpu.free_bytes, obstacle in ((20 << 20, "device_memory"), (1 << 30, None)):
        assert loop.report()["obstacle"] == "device_memory"
        loop.steps(2)
        assert loop.windows.obstacle() == obstacle


@pytest.mark.parametrize("module", ["cupti", "triton.profiler"])
@in_job(prepare=build_doubles)
def test_windows_end_when_the_job_imports_another_user(loop, module):
    sys.path.insert(0, "gpu_only")
    loop.open_window()
    importlib.import_module(module)
    assert not torch.autograd._profiler_enabled()
    assert loop.result()[0]["outcome"] == "aborted"
    assert loop.outcome() == "other_tool"


@in_job(prepare=build_doubles, TMPDIR=".")
def test_proton_is_given_torchs_copy_which_a_forked_child_leaves_in_place(loop):
    Gpu(loop, cuda="99.0")
    loop.open_window()
    importlib.import_module("triton.profiler")
    if os.fork() == 0:
        sys.exit()
    os.wait()
    assert os.path.samefile(os.environ["TRITON_CUPTI_LIB_PATH"] + "/libcupti.so", "libcupti.so.99")


@pytest.mark.parametrize(("cuda", "after_a_window"), [("99.0", False), ("12.8", True)])
@in_job(prepare=build_doubles)
def test_proton_keeps_its_own_copy_where_that_can_attach(loop, cuda, after_a_window):
    Gpu(loop, cuda)
    if after_a_window:
        loop.open_window()
    importlib.import_module("triton.profiler")
    assert "TRITON_CUPTI_LIB_PATH" not in os.environ


@pytest.mark.parametrize(
    ("cuda", "uses_graphs", "environment", "obstacle"),
    [
        ("13.0", True, {}, None),
        ("12.10", True, {}, None),
        ("12.6", True, {}, None),
        ("12.4", True, {}, "cuda_too_old"),
        ("12.4", False, {}, None),
        ("11.8", False, {}, "cuda_too_old"),
        (None, False, {}, "unsupported_device"),
        ("13.0", False, {"TEARDOWN_CUPTI": "0"}, "teardown_disabled"),
        ("13.0", False, {"TEARDOWN_CUPTI": "1"}, None),
    ],
)
def test_where_detaching_is_unsafe_there_are_no_windows(cuda, uses_graphs, environment, obstacle):
    assert cuda_obstacle(cuda, uses_graphs, environment) == obstacle
