"""Libraries that share CUPTI or the GPU's memory with windows. Each test needs its library installed."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.support.in_job import count, in_job

BEFORE_THEIRS = pytest.mark.parametrize("before", ["steps", "window", "open_window"])


def needs(name):
    return pytest.mark.skipif(find_spec(name) is None, reason=f"{name} is not installed")


@needs("triton")
@BEFORE_THEIRS
@in_job
def test_proton_sees_every_kernel_after_a_window_and_inside_one(loop, before):
    getattr(loop, before)()
    import triton.profiler as proton

    proton.start("theirs")
    assert loop.outcome() == "other_tool"
    with proton.scope("sums"):
        for _ in range(500):
            loop.batch + loop.batch
    proton.finalize()
    scopes = json.loads(Path("theirs.hatchet").read_text())[0]["children"]
    (sums,) = [each for each in scopes if each["frame"]["name"] == "sums"]
    assert sum(kernel["metrics"]["count"] for kernel in sums["children"]) == 500, sums


@needs("cupti")
@BEFORE_THEIRS
@in_job
def test_cupti_python_sees_every_kernel_after_a_window_and_inside_one(loop, before):
    getattr(loop, before)()
    from cupti import cupti

    assert loop.outcome() == "other_tool"
    torch.cuda.synchronize()
    seen = []
    cupti.activity_register_callbacks(
        lambda: (8 << 20, 0), lambda found: seen.extend(each.end - each.start for each in found)
    )
    cupti.activity_enable(cupti.ActivityKind.CONCURRENT_KERNEL)
    for _ in range(500):
        loop.batch + loop.batch
    torch.cuda.synchronize()
    cupti.activity_flush_all(1)
    cupti.activity_disable(cupti.ActivityKind.CONCURRENT_KERNEL)
    assert len(seen) == 500 and min(seen) > 0, seen


def train_on_rmm():
    from rmm.allocators.torch import rmm_torch_allocator

    torch.cuda.memory.change_current_allocator(rmm_torch_allocator)
    model = torch.nn.Linear(64, 64).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    while not os.path.exists("stop"):
        model(torch.ones(8, 64, device="cuda")).sum().backward()
        optimizer.step()


@needs("rmm")
def test_a_job_on_rmm_gets_windows_with_kernels(node):
    daemon = node.serve(window_interval="1h")
    job = node.run(train_on_rmm)
    job.wait_for(lambda: daemon.workload().get("state") == "training", "training")
    assert node.json("profile")["kernel_count"] > 0
    assert daemon.workload()["device_uuid"] in [device["uuid"] for device in daemon.status()["devices"]]
    (node.folder / "stop").touch()
    assert "stepwatch" not in job.finish()


@needs("cupy")
@in_job
def test_a_job_that_has_loaded_cupy_gets_windows_only_on_demand(loop):
    assert loop.outcome(reason="scheduled") == "ok"
    __import__("cupy")
    assert [loop.outcome(reason=reason) for reason in ("scheduled", "demand")] == ["native_graphs", "ok"]


@in_job
def test_compiling_with_triton_does_not_stop_windows(loop):
    compiled = torch.compile(lambda rows: loop.model(rows).sin().sum(), mode="reduce-overhead")

    def step():
        loop.optimizer.zero_grad()
        compiled(loop.batch).backward()
        loop.optimizer.step()

    torch.set_float32_matmul_precision("high")
    for _ in range(5):
        step()
    assert "triton" in sys.modules
    assert count(loop.window(step, reason="scheduled")[2], "kernel") > 0
