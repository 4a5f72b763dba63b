"""What only a real CUPTI can show: windows change no result, leave nothing behind, and lose no kernels."""

import ctypes
import json
import os
import subprocess
import sys
import threading
import time

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from stepwatch.agent.tracers.kineto import cupti
from stepwatch.daemon.workloads.slowdowns import SLOW_LAUNCHES
from tests.support.forks import MOMENTS, assert_children_exit
from tests.support.in_job import Loop, count, in_job, stuck_in_native_code
from tests.support.losses import assert_same_losses
from tests.support.processes import STEPWATCH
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


@in_job(quiet=False)
def test_launches_read_as_slower_only_if_cupti_stays_attached(loop):
    detached = sorted(loop.window()[0]["launch_ratio"] for _ in range(21))
    cupti.detach = lambda: True
    attached = sorted(loop.window()[0]["launch_ratio"] for _ in range(21))
    print(*(f"{ratio:.2f}" for ratio in (*detached, 0, *attached)))
    assert detached[10] < SLOW_LAUNCHES < attached[10]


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


def profile_after_windows():
    loop = Loop()
    for _ in range(3):
        assert count(loop.window()[2], "kernel") > 0
    for _ in range(2):
        with profile(activities=[ProfilerActivity.CUDA]) as theirs:
            for _ in range(500):
                loop.batch + loop.batch
        assert sum("elementwise" in event.name for event in theirs.events()) == 500
        assert count(loop.window()[2], "kernel") > 0
        loop.open_window()
    for copy in cupti._loaded_copies():
        copy.cuptiGetVersion(ctypes.byref(version := ctypes.c_uint32()))
        print(copy._name, version.value, "automatic windows:", cupti.survives_detaching())


@pytest.mark.parametrize("library", ["", *os.environ.get("OTHER_CUPTIS", "").split()])
def test_the_users_next_profile_is_whole_and_the_exit_does_not_hang(node, library):
    """OTHER_CUPTIS names further copies of libcupti.so, to try in place of torch's own."""
    print(node.run(profile_after_windows, fresh=bool(library), env={"LD_PRELOAD": library}).finish())


@in_job(fresh=True, TEARDOWN_CUPTI="1")
def test_kinetos_own_teardown_does_not_hang_the_exit(loop):
    assert count(loop.window()[2], "kernel") > 0
    loop.open_window()


# Even with no agent, a child's exit would wait 10 s for autograd's thread, which it lacks.
@pytest.mark.parametrize("moment", MOMENTS)
@in_job(TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT="0")
def test_a_forked_child_exits_with_its_own_status(loop, moment):
    assert_children_exit(loop, moment)


@in_job
def test_graphs_are_captured_and_replayed_as_without_windows(loop):
    def weights_after_replays(with_windows):
        torch.manual_seed(0)
        net = torch.nn.Linear(64, 64).cuda()
        adam = torch.optim.Adam(net.parameters(), capturable=True)

        def step():
            net(loop.batch).square().sum().backward()
            adam.step()

        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                adam.zero_grad()
                step()
        torch.cuda.synchronize()
        if with_windows:
            loop.open_window()
        adam.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        assert loop.windows.open is None
        loop.windows.results.clear()
        graph.replay(), graph.replay()
        before = loop.report()["steps"]
        for _ in range(3):
            if with_windows:
                loop.ask()
            for _ in range(20):
                graph.replay()
            assert not with_windows or count(loop.result()[2], "kernel") > 0
        assert loop.report()["steps"] == before + 60
        return net.weight

    assert torch.equal(weights_after_replays(False), weights_after_replays(True))


def replay_on_a_thread(launch):
    """Gives the function that stops the thread, and checks that every launch ran."""
    counter, graph, launches, done = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), [], []
    with torch.cuda.graph(graph):
        for _ in range(30):
            counter.add_(1)

    def replay():
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            while not done:
                launches.append(launch(graph))
                stream.synchronize()

    def stop():
        done.append(True)
        thread.join()
        assert counter.item() == 30 * len(launches) > 0

    (thread := threading.Thread(target=replay)).start()
    return stop


@in_job
def test_a_window_closes_on_time_after_the_loop_whatever_comes_next(loop):
    stop = replay_on_a_thread(torch.cuda.CUDAGraph.replay)
    for wait in (lambda: time.sleep(0.3), lambda: loop.batch + 1, lambda: threading.Event().wait(0.3)) * 5:
        loop.open_window(seconds=0.05, operators=True)
        assert count(loop.result(wait)[2], "kernel") > 0
    stop()
    assert loop.windows.obstacle() is None


@in_job
def test_a_job_whose_thread_launches_graphs_past_the_hook_survives(loop):
    stop = replay_on_a_thread(torch.cuda.CUDAGraph.__base__.replay)
    assert [loop.outcome(units=50), loop.outcome()] == ["ok", "detach_failed"]
    loop.steps(100)
    stop()


@in_job(quiet=False)
def test_recording_pauses_while_the_main_thread_waits_in_native_code(loop):
    def launch():
        loop.batch + 1
        torch.cuda.synchronize()
        loop.overrun_window(max_event_bytes=2 << 20)
        for _ in range(200_000):
            loop.batch + 1

    loop.open_window()
    stuck_in_native_code(during=launch)
    assert 0 < (kernels := count(loop.result()[2], "kernel")) < 100_000, kernels
    assert count(loop.window()[2], "kernel") > 0


@in_job
def test_windows_leave_a_nearly_full_gpu_its_last_memory(loop):
    def free():
        return torch.cuda.mem_get_info()[0]

    ballast = torch.empty(free() - (200 << 20), dtype=torch.uint8, device="cuda")
    before, good = free(), 0
    while (closed := loop.window())[0]["outcome"] == "ok":
        assert count(closed[2], "kernel") > 0
        good += 1
    assert closed[0]["detail"] == "device_memory" and good > 20, (closed, good)
    assert before - free() <= 0.1 * before + (2 << 20), (before, free())  # the driver takes 2 MiB at once
    del ballast
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert count(loop.window()[2], "kernel") > 0


@in_job(quiet=False)
def test_endless_windows_never_hold_more_than_128_mib_of_the_gpu(loop):
    before = least = torch.cuda.mem_get_info()[0]
    while loop.open_window(units=3) or loop.windows.open:
        loop.steps()
        least = min(least, torch.cuda.mem_get_info()[0])
        loop.result()
    print(f"{(before - least) / 2**20:.0f} MiB at most")
    assert loop.result()[0]["detail"] == "device_memory" and before - least <= 128 << 20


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


def train_beside_a_graph():
    loop, stop = Loop(), replay_on_a_thread(torch.cuda.CUDAGraph.replay)
    while not os.path.exists("stop"):
        loop.steps()
    stop()


def test_a_job_whose_second_thread_replays_a_graph_outlives_the_daemons_windows(node):
    daemon = node.serve()
    job = node.run(train_beside_a_graph)
    job.wait_for(lambda: len(daemon.workload().get("windows", ())) >= 3, "three windows")
    (node.folder / "stop").touch()
    job.finish()
