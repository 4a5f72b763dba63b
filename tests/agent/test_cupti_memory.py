"""The memory that windows keep on a GPU, with a double for the device's counters."""

import itertools

import pytest

from stepwatch.agent.tracers.kineto.memory_budget import CuptiMemoryBudget
from stepwatch.daemon.messages import WindowClosed
from stepwatch.daemon.settings import load
from stepwatch.daemon.windows.planner import Planner

MB, DAY = 10**6, 86400


class Gpu:
    def __init__(self, free, reserved=0, peak=0):
        self.free = free
        self.allocator = {"reserved_bytes": reserved, "peak_bytes": peak}


def take_window(room, gpu):
    room.look(gpu.free, gpu.allocator)
    if not room.is_full:
        gpu.free -= 600_000
        room.window_closed()
    return not room.is_full


@pytest.mark.parametrize(
    ("gpu", "taken_mb"),
    [
        (Gpu(40_000 * MB), 117),
        (Gpu(1000 * MB), 100),
        (Gpu(200 * MB, reserved=79_000 * MB, peak=50_000 * MB), 20),
        (Gpu(30_000 * MB, reserved=49_000 * MB, peak=78_000 * MB), 100),
        (Gpu(60 * MB), 0),
    ],
    ids=["roomy", "tight", "full cache", "emptied cache", "full"],
)
def test_endless_windows_keep_a_tenth_of_the_spare_memory_at_most(gpu, taken_mb):
    room, before = CuptiMemoryBudget(), gpu.free
    for _ in range(2000):
        take_window(room, gpu)
    assert taken_mb - 1 <= (before - gpu.free) / MB <= taken_mb


def scheduled_times(gpu, days, interval="10m", changes=lambda time: False):
    """Of a job whose steps take a second."""
    room, planner, times = CuptiMemoryBudget(), Planner("train", distributed=False), [0]
    settings = load({"window_interval": interval}, {})
    while times[-1] < days * DAY:
        planner.judged(1.0, {"useful": 0.5, "input": 0.5} if changes(times[-1]) else {"useful": 1.0})
        request = planner.plan(settings, 1, on_cpu=False, spare_ratio=0.001, credit=10)
        if not take_window(room, gpu):
            break
        times.append(times[-1] + request.every)
        cost = {"units": 3, "stop_seconds": 0.05, "room_used_ratio": room.used_ratio}
        planner.closed(WindowClosed(request.reason, times[-1], "ok", **cost))
    return times


@pytest.mark.parametrize("interval", ["1s", "10m", "1h"])
def test_a_steady_job_gives_up_at_most_32_mb_in_a_week_and_still_gets_windows(interval):
    gpu = Gpu(40_000 * MB)
    *_, earlier, last = scheduled_times(gpu, 7, interval)
    assert 40_000 * MB - gpu.free <= 32 * MB and last - earlier < DAY


def test_the_interval_returns_when_the_job_changes():
    times = scheduled_times(Gpu(40_000 * MB), 3, changes=lambda time: time > 2 * DAY)
    after = [time for time in times if time > 2 * DAY]
    assert after[0] - times[-len(after) - 1] > 8 * 3600 and after[1] - after[0] == 512


def test_a_job_that_never_stops_changing_gives_up_at_most_128_mib():
    gpu, flips = Gpu(40_000 * MB), itertools.cycle([True, False])
    times = scheduled_times(gpu, 365, changes=lambda time: next(flips))
    assert 40_000 * MB - gpu.free + 13 * MB <= 128 << 20 and times[-1] > 14 * DAY
