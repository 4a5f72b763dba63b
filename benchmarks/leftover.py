"""How much slower a launch-bound GPU loop is after a window than before it.

Four processes run the same loop on one core, taking turns of a few steps, so that they all see the
same machine. One is the reference. The others get, half-way, nothing (the control), three
Stepwatch windows, or a plain torch.profiler run. Each round starts new processes.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time

import stepwatch

os.environ["STEPWATCH_SOCKET"] = os.devnull
stepwatch.start()

import torch  # noqa: E402
import torch._dynamo  # noqa: E402

from stepwatch.agent import api  # noqa: E402
from stepwatch.agent.link import Link  # noqa: E402
from stepwatch.agent.wire import Request  # noqa: E402

KINDS = ("reference", "control", "stepwatch", "torch.profiler")
TURNS = 60
# Student's t for a two-sided 95% interval, by the number of rounds.
T_95 = {4: 3.18, 8: 2.36, 16: 2.13, 32: 2.04}


def worker(kind, pipe):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(8, 8), torch.nn.GELU())]
    model, batch = torch.nn.Sequential(*layers).to(device), torch.randn(2, 8, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step():
        started = time.perf_counter()
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - started

    def profile():
        if kind == "torch.profiler":
            with torch.profiler.profile():
                step()
        windows = api._recorder.windows
        for _ in range(3 if kind == "stepwatch" else 0):
            windows.request = Request(gap_seconds=0)
            while not windows.results:
                step()
            assert windows.results.popleft().message["outcome"] == "ok"

    # The agent takes its first readings, the device among them, at the first step.
    step()
    while (order := pipe.recv()) is not None:
        if order == "profile":
            profile()
        else:
            for thread in os.listdir("/proc/self/task") if order == "pin" else ():
                os.sched_setaffinity(int(thread), {CORE})
        fastest = min(step() for _ in range(4))
        if device == "cuda":
            torch.cuda.synchronize()
        pipe.send(fastest)


def one_round():
    context, pipes, processes = multiprocessing.get_context("fork"), {}, []
    for kind in KINDS:
        pipes[kind], theirs = context.Pipe()
        processes.append(context.Process(target=worker, args=(kind, theirs)))
        processes[-1].start()
        theirs.close()

    def turn(order):
        return {kind: (pipe.send(order), pipe.recv())[1] for kind, pipe in pipes.items()}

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
    return {kind: after[kind] / before[kind] - 1 for kind in KINDS[1:]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, choices=T_95, default=4)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    CORE = max(os.sched_getaffinity(0))
    Link._forget = lambda self: None  # there is no daemon, so the requests are left directly
    rounds = [one_round() for _ in range(options.rounds)]
    results = {}
    for kind in KINDS[1:]:
        values = [each[kind] for each in rounds]
        margin = T_95[len(values)] * statistics.stdev(values) / len(values) ** 0.5
        results[kind] = {"mean": statistics.mean(values), "margin": margin}
        if not options.json:
            print(f"{kind:15}{results[kind]['mean']:+.2%} ± {margin:.2%}")
    if options.json:
        print(json.dumps(results))
