"""What the agent adds to each step when no window is open: `python -m benchmarks.step_cost [CHECKOUT]`.

A tiny loop with a loader runs in processes that take turns on one core: with the agent, without it,
and without it again as the control. A round's figure is the median difference of a turn's mean step.
Each round has new processes, since where a process's memory lies moves its speed by microseconds.
The reporting thread's adding up is inside the figure. CHECKOUT is another release to compare with.
"""

import multiprocessing
import os
import random
import statistics
import sys
import time

import torch
import torch._dynamo

ROUNDS, TURNS, STEPS = 16, 60, 40
T_95 = 2.13
KINDS = ("reference", "control", "stepwatch", *sys.argv[1:])


def worker(kind, pipe):
    if kind not in KINDS[:2]:
        sys.path.insert(0, kind)
        import stepwatch

        os.environ["STEPWATCH_SOCKET"] = os.devnull
        stepwatch.start()
    torch.set_num_threads(1)
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    batches = iter(torch.utils.data.DataLoader([torch.ones(1)] * (TURNS * STEPS), batch_size=None))
    agent = stepwatch.agent.api.current_agent() if kind == "stepwatch" else None
    while pipe.recv():
        started = time.perf_counter()
        for _ in range(STEPS):
            weight.backward(next(batches))
            optimizer.step()
        pipe.send((time.perf_counter() - started) / STEPS * 1e6)
    if agent:
        started = time.perf_counter()
        agent.timers.fold()
        pipe.send(
            [each / (TURNS * STEPS) * 1e6 for each in (time.perf_counter() - started, agent.hook_seconds())]
        )


def one_round():
    pipes = {}
    for kind in KINDS:
        pipes[kind], theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=worker, args=(kind, theirs)).start()
    # Shuffled, since a process inherits the caches of the one before it.
    orders = (random.sample(KINDS, len(KINDS)) for _ in range(TURNS))
    turns = [{kind: (pipes[kind].send(True), pipes[kind].recv())[1] for kind in order} for order in orders]
    for pipe in pipes.values():
        pipe.send(False)
    figures = {
        kind: statistics.median(turn[kind] - turn["reference"] for turn in turns) for kind in KINDS[1:]
    }
    adding_up, figures["the agent's own figure"] = pipes["stepwatch"].recv()
    figures["stepwatch"] += adding_up
    for process in multiprocessing.active_children():
        process.join()
    return {"a step with no agent": statistics.median(turn["reference"] for turn in turns), **figures}


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rounds = [one_round() for _ in range(ROUNDS)]
    for name in rounds[0]:
        values = [each[name] for each in rounds]
        margin = T_95 * statistics.stdev(values) / ROUNDS**0.5
        print(f"{name:24}{statistics.mean(values):7.1f} ± {margin:.1f} µs")
