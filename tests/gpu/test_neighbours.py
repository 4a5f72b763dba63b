"""Libraries that share CUPTI or the GPU's memory with windows. Each test needs its library installed."""

from importlib.util import find_spec

import pytest

from tests.support.scripts import passes

BEFORE_THEIRS = ["pass", "ask(); result()", "open_window(units=100, seconds=60)"]


def require_package(name):
    if find_spec(name) is None:
        pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize("before", BEFORE_THEIRS)
def test_proton_sees_every_kernel_after_a_window_and_inside_one(node, before):
    require_package("triton")
    passes(
        node,
        f"""
        {before}
        import triton.profiler as proton
        windows.results.clear()
        proton.start("theirs")
        ask()
        assert result()[0]["detail"] == "other_tool"
        with proton.scope("sums"):
            for _ in range(500):
                batch + batch
        proton.finalize()
        scopes = json.load(open("theirs.hatchet"))[0]["children"]
        (sums,) = [each for each in scopes if each["frame"]["name"] == "sums"]
        assert sum(kernel["metrics"]["count"] for kernel in sums["children"]) == 500, sums
        """,
    )


@pytest.mark.parametrize("before", BEFORE_THEIRS)
def test_cupti_python_sees_every_kernel_after_a_window_and_inside_one(node, before):
    require_package("cupti")
    passes(
        node,
        f"""
        {before}
        from cupti import cupti
        windows.results.clear()
        ask()
        assert result()[0]["detail"] == "other_tool"
        torch.cuda.synchronize()
        seen = []
        def keep(found):
            seen.extend(each.end - each.start for each in found)
        cupti.activity_register_callbacks(lambda: (8 << 20, 0), keep)
        cupti.activity_enable(cupti.ActivityKind.CONCURRENT_KERNEL)
        for _ in range(500):
            batch + batch
        torch.cuda.synchronize()
        cupti.activity_flush_all(1)
        cupti.activity_disable(cupti.ActivityKind.CONCURRENT_KERNEL)
        assert len(seen) == 500 and min(seen) > 0, seen
        """,
    )


def test_a_job_on_rmm_gets_windows_with_kernels(node):
    require_package("rmm")
    daemon = node.serve(window_interval="1h")
    job = node.train(
        """
        import os, torch
        from rmm.allocators.torch import rmm_torch_allocator
        torch.cuda.memory.change_current_allocator(rmm_torch_allocator)
        model = torch.nn.Linear(64, 64).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        while not os.path.exists("stop"):
            model(torch.ones(8, 64, device="cuda")).sum().backward()
            optimizer.step()
        """
    )
    job.wait_for(lambda: daemon.workload().get("state") == "training", "training")
    assert node.json("profile")["kernel_count"] > 0
    assert daemon.workload()["device_uuid"] in [device["uuid"] for device in daemon.status()["devices"]]
    (node.folder / "stop").touch()
    assert "stepwatch" not in job.finish()


def test_compiling_with_triton_does_not_stop_windows(node):
    passes(
        node,
        """
        compiled = torch.compile(lambda rows: model(rows).sin().sum(), mode="reduce-overhead")
        def step():
            optimizer.zero_grad()
            compiled(batch).backward()
            optimizer.step()
        torch.set_float32_matmul_precision("high")
        for _ in range(5):
            step()
        assert "triton" in sys.modules
        ask()
        assert count(result(step)[2], "kernel") > 0
        """,
    )
