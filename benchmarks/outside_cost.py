"""What sampling from outside costs a job and the node: `python -m benchmarks.outside_cost`.

- The job: a launch-bound loop is sampled in some one-second turns and left alone in others, in shuffled
  order. Its steps are taken against those of a twin on the same core, which is never sampled, since a shared
  host's speed drifts by more than is to be measured. The control is a second set of turns with no sampling.
  Four such pairs run at once.
- The node: eight such jobs run beside two daemons, of which one samples them. The figure is the difference in
  CPU time, children included. Jobs that share one card keep it busy, so that daemon takes any card as
  underused.
"""

import argparse
import gc
import os
import random
import re
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from stepwatch.daemon.outside import watch
from stepwatch.daemon.outside.target import Target
from tests.support.processes import QUICK, calling, new_node
from tests.support.tools import ROOT

ROUNDS, T_95, JOBS = 25, 2.0, 8


def train():
    from benchmarks.jobs.loops import Loop

    loop = Loop("launch-bound")
    gc.disable()  # a full collection would outweigh a whole turn
    while True:
        loop.step()
        print("step", time.monotonic(), flush=True)


def take_any_card_as_underused():
    watch.UNDERUSED = -1


def start(node):
    command = [sys.executable, "-m", "benchmarks.outside_cost", "--train"]
    return node.start(command, {"PYTHONPATH": ROOT})


def changes(job, twin, core):
    """By round, how much longer the job's steps take in each kind of turn than when it is left alone."""
    target, rounds = Target(psutil.Process(job.pid)), []
    for thread in (*target.process.threads(), *psutil.Process(twin.pid).threads()):
        os.sched_setaffinity(thread.id, {core})
    for _ in range(ROUNDS):
        rounds.append({})
        for kind in random.sample(("sampled", "alone", "control"), 3):
            began = time.monotonic()
            if kind == "sampled":
                assert target.burst(1, watch.RATE, threading.Event())
            else:
                time.sleep(1)
            rounds[-1][kind] = began, time.monotonic()
    ends = {each: [float(end) for end in re.findall(r"step (\S+)\n", each.output)] for each in (job, twin)}

    def step_seconds(process, turn):
        inside = [end for end in ends[process] if turn[0] <= end <= turn[1]]
        return (inside[-1] - inside[0]) / (len(inside) - 1)

    def against_twin(turn):
        return step_seconds(job, turn) / step_seconds(twin, turn)

    print(f"a step takes {step_seconds(job, rounds[-1]['alone']) * 1e3:.0f} ms beside its twin", flush=True)
    return [
        {kind: against_twin(each[kind]) / against_twin(each["alone"]) - 1 for kind in each} for each in rounds
    ]


def slowdown(jobs):
    """Each pair has a core of its own, and py-spy runs on the others."""
    cores = sorted(os.sched_getaffinity(0))
    taken = cores[::-2][: len(jobs) // 2]
    os.sched_setaffinity(0, set(cores) - set(taken))
    with ThreadPoolExecutor(len(taken)) as pool:
        rounds = [each for pair in pool.map(changes, jobs[::2], jobs[1::2], taken) for each in pair]
    for kind in ("sampled", "control"):
        found = [each[kind] for each in rounds]
        margin = T_95 * statistics.stdev(found) / len(found) ** 0.5
        print(f"a step, {kind}: {statistics.mean(found):+.2%} ± {margin:.2%}", flush=True)


def cpu_seconds(daemon):
    root = psutil.Process(daemon.pid)
    return sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))


def core_share(node, other, seconds):
    defaults, wrapper = dict.fromkeys(QUICK), calling(take_any_card_as_underused)
    wrapper[2] = "benchmarks.outside_cost"  # here it is called __main__
    daemons = node.serve(outside_sampling="own", wrapper=wrapper, **defaults), other.serve(**defaults)
    before, began = [cpu_seconds(each) for each in daemons], time.monotonic()
    time.sleep(seconds)
    sampling, control = (
        (cpu_seconds(each) - then) / (time.monotonic() - began)
        for each, then in zip(daemons, before, strict=True)
    )
    listed = len(daemons[0].status()["workloads"])
    print(f"{sampling - control:.2%} of a core: {sampling:.2%} against {control:.2%}; {listed} are listed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300, help="for which the eight jobs run; 0 skips that")
    parser.add_argument("--train", action="store_true", help="be one of the jobs")
    options = parser.parse_args()
    if options.train:
        train()
    with new_node() as node, new_node() as other:
        jobs = [start(node) for _ in range(JOBS)]
        for job in jobs:
            job.wait_for_output(r"(step \S+\n){10}")
        slowdown(jobs)
        if options.seconds:
            core_share(node, other, options.seconds)
