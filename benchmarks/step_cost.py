"""What the agent adds to each step when no window is open.

A tiny loop with a loader runs in three processes that take turns on one core: with the agent,
without it, and without it again as the control. The figure is the median difference of a turn's steps.
"""

import multiprocessing
import os
import statistics
import time

TURNS, STEPS = 600, 40
KINDS = ("reference", "control", "stepwatch")


def worker(kind, pipe):
    if kind == "stepwatch":
        import stepwatch

        os.environ["STEPWATCH_SOCKET"] = os.devnull
        stepwatch.start()
    import torch

    torch.set_num_threads(1)
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    batches = iter(torch.utils.data.DataLoader([torch.ones(1)] * (TURNS * STEPS), batch_size=None))
    while pipe.recv():
        times = []
        for _ in range(STEPS):
            started = time.perf_counter()
            weight.backward(next(batches))
            optimizer.step()
            times.append(time.perf_counter() - started)
        pipe.send(statistics.median(times))


def main():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pipes = {}
    for kind in KINDS:
        pipes[kind], theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=worker, args=(kind, theirs)).start()
    turns = [{kind: (pipe.send(True), pipe.recv())[1] for kind, pipe in pipes.items()} for _ in range(TURNS)]
    for pipe in pipes.values():
        pipe.send(False)
    print(f"a step with no agent: {statistics.median(turn['reference'] for turn in turns) * 1e6:.0f} µs")
    for kind in KINDS[1:]:
        print(f"{kind}: {statistics.median(turn[kind] - turn['reference'] for turn in turns) * 1e6:+.1f} µs")


if __name__ == "__main__":
    main()
