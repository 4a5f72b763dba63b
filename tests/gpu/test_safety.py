"""What only a real CUPTI can show: windows change no result, leave nothing behind, and lose no kernels."""

import json
import subprocess
import sys

import pytest

from tests.support.forks import MOMENTS, assert_children_exit
from tests.support.losses import assert_same_losses
from tests.support.processes import STEPWATCH
from tests.support.scripts import passes
from tests.support.tools import ROOT, require_tool


def test_losses_are_bit_identical(node):
    assert_same_losses(node)


@pytest.mark.timeout(400)
def test_a_launch_bound_loop_gets_its_speed_back():
    command = [sys.executable, "-m", "benchmarks.leftover", "--json"]
    slowdown = json.loads(subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.PIPE).stdout)
    print("\n", slowdown)
    assert slowdown["torch.profiler"]["mean"] > 0.05, "the benchmark cannot see an attached CUPTI"
    assert slowdown["stepwatch"]["mean"] < 0.03


def test_windows_back_to_back_have_kernels_and_leave_the_counters_valid(node):
    daemon = node.serve(window_interval="1h", sample_interval="200ms")
    job = node.train(ROOT / "tests" / "gpu" / "jobs" / "plain.py")
    job.wait_for(lambda: daemon.workload().get("state") == "training", "training")
    has_counters = daemon.status()["devices"][0]["sm_active"] is not None
    for flags in (["--no-operators"], [], ["--shapes"], ["--no-operators"], ["--memory"]):
        analysis = node.json("profile", *flags)
        assert analysis["kernel_count"] > 0 and analysis["defect"] is None
        assert bool(analysis["operators"]) == (flags != ["--no-operators"])
        assert (daemon.status()["devices"][0]["sm_active"] is not None) == has_counters
    assert analysis["memory"]["operators"]
    assert daemon.value("stepwatch_source_errors_total", source="nvml") == 0
    (node.folder / "stop-train").touch()
    job.finish()


@pytest.mark.parametrize("teardown", [{}, {"TEARDOWN_CUPTI": "1"}], ids=["default", "teardown"])
def test_the_users_next_profile_is_whole_and_the_exit_does_not_hang(node, teardown):
    passes(
        node,
        """
        from torch.profiler import ProfilerActivity, profile
        ask()
        assert count(result()[2], "kernel") > 0
        if "TEARDOWN_CUPTI" not in os.environ:  # with it, their own profile could hang the exit
            for _ in range(2):
                with profile(activities=[ProfilerActivity.CUDA]) as theirs:
                    for _ in range(500):
                        batch + batch
                assert sum("elementwise" in event.name for event in theirs.events()) == 500
                windows.results.clear()
                open_window(units=100)
        else:
            open_window(units=100)
        """,
        **teardown,
    )


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_forked_child_exits_with_its_own_status(node, moment):
    assert_children_exit(node, moment)


def test_graphs_are_captured_and_replayed_as_without_windows(node):
    passes(
        node,
        """
        def weights_after_replays(with_windows):
            torch.manual_seed(0)
            net = torch.nn.Linear(64, 64).cuda()
            adam = torch.optim.Adam(net.parameters(), capturable=True)
            def step():
                net(batch).square().sum().backward()
                adam.step()
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(3):
                    adam.zero_grad()
                    step()
            torch.cuda.synchronize()
            if with_windows:
                open_window(units=100)
            adam.zero_grad()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                step()
            assert windows.open is None
            windows.results.clear()
            graph.replay(), graph.replay()
            before = api._recorder.timers.steps
            for _ in range(3):
                if with_windows:
                    ask()
                for _ in range(20):
                    graph.replay()
                assert not with_windows or count(result()[2], "kernel") > 0
            assert api._recorder.timers.steps == before + 60
            return net.weight
        assert torch.equal(weights_after_replays(False), weights_after_replays(True))
        """,
    )


@pytest.mark.timeout(300)
def test_five_hundred_windows_beside_a_pinned_loader_and_nccl(node):
    passes(
        node,
        """
        import psutil, torch.distributed as dist
        from stepwatch.agent.gpu_room import KEPT_BY_A_WINDOW
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        rows = torch.ones(1, 512, 64).expand(10**6, -1, -1)
        torch.multiprocessing.set_start_method("fork", force=True)
        loader = iter(torch.utils.data.DataLoader(rows, None, num_workers=1, pin_memory=True))
        parallel, side = torch.nn.parallel.DistributedDataParallel(model), torch.cuda.Stream()
        def step():
            with torch.cuda.stream(side):
                fetched = next(loader).cuda(non_blocking=True)
            torch.cuda.current_stream().wait_stream(side)
            parallel(fetched).mean().backward()
            optimizer.step()
        gc.disable()
        step()
        kernels, megabytes, free = [], [], torch.cuda.mem_get_info()[0]
        for number in range(500):
            with torch.profiler.record_function("epoch"):
                open_window(step, operators=number % 4 == 0)
            kernels.append(count(result(step)[2], "kernel"))
            if number % 20 == 0:
                megabytes.append(round(psutil.Process().memory_info().rss / 1e6))
        grown = megabytes[-1] - megabytes[1]
        kept = free - torch.cuda.mem_get_info()[0]
        figures = f"kernels {set(kernels)}; {kept} bytes kept on the GPU; MB every 20 windows: {megabytes}"
        open("figures", "w").write(figures)
        assert 0 < min(kernels) == max(kernels), kernels
        # Neither is flat: CUPTI keeps some each time that it is attached.
        assert grown < 0.2 * 460, megabytes
        assert kept < 1.1 * 500 * KEPT_BY_A_WINDOW, kept
        dist.destroy_process_group()
        """,
    )
    print("\n", (node.folder / "figures").read_text())


def test_windows_leave_a_nearly_full_gpu_its_last_memory(node):
    passes(
        node,
        """
        free = lambda: torch.cuda.mem_get_info()[0]
        ballast = torch.empty(free() - (200 << 20), dtype=torch.uint8, device="cuda")
        before, good = free(), 0
        while ask() or (closed := result())[0]["outcome"] == "ok":
            assert count(closed[2], "kernel") > 0
            good += 1
        assert closed[0]["detail"] == "device_memory" and good > 20, (closed, good)
        assert before - free() <= 0.1 * before + (2 << 20), (before, free())  # the driver takes 2 MiB at once
        del ballast
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        ask()
        assert count(result()[2], "kernel") > 0
        """,
    )


def test_under_nsight_no_window_opens_and_its_report_has_kernels(node):
    daemon = node.serve()
    ncu = [require_tool("ncu"), "--launch-skip", "200", "--launch-count", "2", "--clock-control", "none"]
    script = ROOT / "tests" / "gpu" / "jobs" / "plain.py"
    job = node.start([*STEPWATCH, "run", "--name", "train", "--", *ncu, sys.executable, script])
    job.wait_for(lambda: daemon.workload().get("steps", 0) > 100, "steps")
    assert daemon.value("stepwatch_windows_off", reason="other_tool") == 1
    assert "other_tool" in node.command("profile").stderr
    (node.folder / "stop-train").touch()
    assert job.finish().count("Section: Launch Statistics") == 2
    assert daemon.workload()["windows"] == []
