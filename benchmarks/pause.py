"""How long one window holds a job up, beside torch.profiler with `key_averages()` and an export.

Each figure is the median time of a run of steps with three of them profiled, less that of as many
plain steps just before. The control profiles nothing. Run `python -m benchmarks.pause`.
"""

import os
import statistics
import tempfile
import warnings

import torch
from torch.profiler import ProfilerActivity, profile

import stepwatch
from benchmarks.jobs.loops import ON_GPU, Loop, finished_at, take_window

PROFILED_STEPS = 3


def extra_seconds(loop, action, repeats):
    def run(count):
        began = finished_at()
        for _ in range(count):
            loop.step()
        return (finished_at() - began) / count

    def step():
        steps.append(loop.step())

    extras = []
    for _ in range(repeats):
        steps, usual = [], run(6)
        began = finished_at()
        action(step)
        extras.append(finished_at() - began - len(steps) * usual)
    return statistics.median(extras)


def plain_steps(step):
    for _ in range(PROFILED_STEPS):
        step()


def torch_profiler(activities):
    def action(step):
        with profile(activities=activities) as profiler:
            plain_steps(step)
        profiler.key_averages()
        with tempfile.TemporaryDirectory() as folder:
            profiler.export_chrome_trace(f"{folder}/trace.json")

    return action


def main():
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    os.environ["STEPWATCH_SOCKET"] = os.devnull
    stepwatch.start()
    ours = {
        "control": plain_steps,
        "a window": lambda step: take_window(step, units=PROFILED_STEPS),
        "a window with operators and shapes": lambda step: take_window(
            step, units=PROFILED_STEPS, operators=True, shapes=True
        ),
    }
    device_alone = [ProfilerActivity.CUDA if ON_GPU else ProfilerActivity.CPU]
    theirs = {
        "torch.profiler": torch_profiler(torch.profiler.supported_activities()),
        "torch.profiler, device alone": torch_profiler(device_alone),
    }
    for kind in ("GPU-bound", "launch-bound"):
        loop = Loop(kind)
        take_window(loop.step)  # loads the profiler, or detaches what torch.profiler left
        seconds = {name: extra_seconds(loop, action, 5) for name, action in ours.items()}
        seconds |= {name: extra_seconds(loop, action, 3) for name, action in theirs.items()}
        print(kind)
        for name, extra in seconds.items():
            print(f"  {name:36}{extra * 1e3:7.0f} ms{extra / seconds['torch.profiler']:7.2f}", flush=True)


if __name__ == "__main__":
    main()
