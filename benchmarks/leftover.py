"""How much slower a launch-bound GPU loop is after a window than before it.

Four processes run the same loop on one core, taking turns of a few steps, so that they all see the
same machine. One is the reference. The others get, half-way, nothing (the control), three
Stepwatch windows, or a plain torch.profiler run. Each round starts new processes, and several rounds
run at once, on different cores. Run `python -m benchmarks.leftover`.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

# So that asking for a GPU leaves the process fit to fork.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
import torch._dynamo

import stepwatch
from benchmarks.jobs.loops import DEVICE, finished_at, take_window

KINDS = ("reference", "control", "stepwatch", "torch.profiler")
TURNS = 80
# Student's t for a two-sided 95% interval, by the number of rounds.
T_95 = {4: 3.18, 8: 2.36, 16: 2.13, 32: 2.04, 48: 2.01, 64: 2.0}
FORK = multiprocessing.get_context("fork")


def worker(kind, pipe, core):
    torch.set_num_threads(1)
    # Handing each backward pass to another thread would add the scheduler's noise.
    torch.autograd.set_multithreading_enabled(False)
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(8, 8), torch.nn.GELU())]
    model, batch = torch.nn.Sequential(*layers).to(DEVICE), torch.randn(2, 8, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step():
        started = time.perf_counter()
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - started

    step()
    while (order := pipe.recv()) is not None:
        if order == "pin":
            for thread in os.listdir("/proc/self/task"):
                os.sched_setaffinity(int(thread), {core})
        elif order == "profile" and kind == "torch.profiler":
            with torch.profiler.profile():
                step()
        elif order == "profile" and kind == "stepwatch":
            for operators in (False, True, False):
                take_window(step, operators=operators, shapes=operators)
        fastest = min(step() for _ in range(4))
        finished_at()
        pipe.send(fastest)


def one_round(_number):
    pipes, processes, core = {}, [], free_cores.get()
    for kind in KINDS:
        pipes[kind], theirs = FORK.Pipe()
        processes.append(FORK.Process(target=worker, args=(kind, theirs, core)))
        processes[-1].start()
        theirs.close()

    def turn(order):
        # Shuffled, since a process inherits the caches of the one before it.
        shuffled = random.sample(KINDS, len(KINDS))
        return {kind: (pipes[kind].send(order), pipes[kind].recv())[1] for kind in shuffled}

    def relative_times():
        turns = [turn("step") for _ in range(TURNS + 5)][5:]
        return {kind: statistics.median(each[kind] / each["reference"] for each in turns) for kind in KINDS}

    turn("pin")
    before = relative_times()
    turn("profile")
    after = relative_times()
    for process, pipe in zip(processes, pipes.values(), strict=True):
        pipe.send(None)
        process.join()
    free_cores.put(core)
    return {kind: after[kind] / before[kind] - 1 for kind in KINDS[1:]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, choices=T_95, default=16)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    os.environ["STEPWATCH_SOCKET"] = os.devnull
    stepwatch.start()
    free_cores, cores = FORK.SimpleQueue(), sorted(os.sched_getaffinity(0))[::2][:8]
    for core in cores:
        free_cores.put(core)
    with ProcessPoolExecutor(len(cores), FORK) as pool:
        rounds = list(pool.map(one_round, range(options.rounds)))
    results = {}
    for kind in KINDS[1:]:
        values = [each[kind] for each in rounds]
        margin = T_95[len(values)] * statistics.stdev(values) / len(values) ** 0.5
        results[kind] = {"mean": statistics.mean(values), "margin": margin}
        if not options.json:
            print(f"{kind:15}{results[kind]['mean']:+.2%} ± {margin:.2%}")
    if options.json:
        print(json.dumps(results))
