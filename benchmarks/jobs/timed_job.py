"""The job of `direct_cost.py`, which times itself from outside the agent.

It trains with no agent, then with the agent's timers, and then until the file `stop` appears.
"""

import json
import os
import sys
import time
from itertools import pairwise

import torch

import stepwatch
from benchmarks.jobs.loops import ON_GPU, Loop, finished_at
from stepwatch.agent import api, sampler

ALONE_SECONDS, SETTLING_SECONDS, TIMERS_SECONDS = 10, 2, 15
LONG_STEP_SECONDS = 30
HOOKED = (
    (torch.autograd, "_engine_run_backward"),
    (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
    (torch.optim.AdamW, "step"),
)
hook_ns = [0]
ends, step_ends = [], []


def probed(function, sign):
    """One probe inside a hook and one outside it: the difference is the hook, with cold caches."""

    def probe(*args, **kwargs):
        began = time.perf_counter_ns()
        result = function(*args, **kwargs)
        hook_ns[0] += sign * (time.perf_counter_ns() - began)
        return result

    return probe


def add_probes(sign):
    for owner, name in HOOKED:
        setattr(owner, name, probed(getattr(owner, name), sign))
    torch.optim.AdamW.step.hooked = True


def train(micro_batches):
    """One step. Each micro-batch's end is taken on the device's own timeline."""
    for number in range(1, micro_batches + 1):
        if number % 64 == 0 and os.path.exists("stop"):
            return
        loop.micro_batch()
        if number == micro_batches:
            loop.update()
        if ON_GPU:
            ends.append(torch.cuda.Event(enable_timing=True))
            ends[-1].record()
        else:
            ends.append(time.perf_counter())
    step_ends.append(len(ends))


def mark():
    reporting = own = 0.0
    if reporter := api._agent and api._agent.reporter:
        reporting = time.clock_gettime(time.pthread_getcpuclockid(reporter._thread.ident))
        own = api._agent.hook_seconds() + reporting - reporter._sending_seconds
    return {"unit": len(ends), "hooks": hook_ns[0] / 1e9, "reporting": reporting, "own": own}


sampler.YOUNG_SECONDS = 0  # a first minute has more samples, which a long job does not notice
kind = sys.argv[1]
loop = Loop(kind)
for _ in range(10):
    train(1)

add_probes(-1)
inner = [(owner, name, getattr(owner, name)) for owner, name in HOOKED]
add_probes(+1)
marks, began = [mark()], finished_at()
while time.perf_counter() - began < ALONE_SECONDS:
    train(1)
marks.append(mark())
unit_seconds = (finished_at() - began) / (marks[1]["unit"] - marks[0]["unit"])

for owner, name, function in inner:
    setattr(owner, name, function)
stepwatch.start()
add_probes(+1)
accumulation = round(LONG_STEP_SECONDS / unit_seconds) if kind == "30-second steps" else 1
del step_ends[:-1]  # the agent counts its steps from here
for _ in range(3):  # the agent times none of its first steps, so they may be short
    train(1)

while time.perf_counter() - began < ALONE_SECONDS + SETTLING_SECONDS and accumulation == 1:
    train(1)
marks.append(mark())
began = time.perf_counter()
while time.perf_counter() - began < TIMERS_SECONDS:
    train(accumulation)
marks.append(mark())
print("timers cost", (marks[3]["own"] - marks[2]["own"]) / (time.perf_counter() - began), flush=True)

while not os.path.exists("stop"):
    train(accumulation)
marks.append(mark())
finished_at()
seconds = [a.elapsed_time(b) / 1e3 if ON_GPU else b - a for a, b in pairwise([ends[0], *ends])]
with open("timeline.json", "w") as file:
    json.dump({"unit_seconds": seconds, "step_ends": step_ends, "marks": marks}, file)
