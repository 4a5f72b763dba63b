"""How often the wall clock's ledger is right, at the defaults: `python -m benchmarks.lost_time [JOB ...]`.

Each job runs once, alone on the GPU. Its agent reports to one daemon. A second daemon, which the agent does
not know, finds it on the card and samples it from outside. A line's true share is that of the stalls which
the job timed itself, over the whole cycles of the verdict's span. The card's idle share is nvidia-smi's, over
the same time.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support.processes import QUICK, STEPWATCH, new_node
from tests.support.tools import ROOT

SOURCE = ROOT / "benchmarks" / "jobs" / "wasteful_jobs.py"
WASTEFUL = (
    *("slow_start", "rare_stall", "slow_validation", "rollouts", "generation", "batch_inference"),
    *("slow_loader", "checkpoints", "jax_metrics"),
)
HEALTHY = "healthy_transformer", "healthy_with_hidden_host_work", "healthy_inference", "healthy_jax"
WASTEFUL_SECONDS, HEALTHY_SECONDS = 35, 24


def guilty_lines(job):
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    return {
        f"{SOURCE.name}:{number}" for number, text in lines if job in text.partition("# guilty in")[2].split()
    }


def utilization():
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0"]
    return time.monotonic(), float(subprocess.run(query, capture_output=True, check=True).stdout) / 100


def truth(process, workload, readings):
    """The stalls' share, their usual length, and the card's idle share."""
    started = time.monotonic() - (time.time() - psutil.Process(process.pid).create_time())
    end = started + workload["since_start"]["seconds"]
    start, share, length = end - workload["seconds"], None, None
    stalls = [
        (float(a), float(b)) for a, b in re.findall(r"^stall (\S+) (\S+)\n", process.output, re.MULTILINE)
    ]
    if since := re.search(r"standing since (\S+)", process.output):
        length = end - max(start, float(since[1]))
        share = length / (end - start)
    elif len(stalls := [each for each in stalls if start < each[0] < end]) > 1:
        start, end = stalls[0][0], stalls[-1][0]
        share = sum(b - a for a, b in stalls[:-1]) / (end - start)
        length = statistics.median(b - a for a, b in stalls)
    return share, length, 1 - statistics.mean(busy for at, busy in readings if start <= at <= end)


def show(job, way, workload, share, length, idle):
    ledger, first = workload["ledger"], (workload["lines"] or [{}])[0]
    lost = sum(each for part, each in ledger.items() if part not in ("useful", "unknown"))
    text = f"{job:30}{way:8}{workload['cause']:11}lost {lost:4.0%}, card {idle:4.0%}"
    if job in WASTEFUL:
        text += f"; line {'right' if first.get('where') in guilty_lines(job) else 'WRONG'}"
        text += f", {first.get('lost_ratio', 0):4.0%}"
        text += f", truth {share:4.0%} in stalls of {length:.2f} s" if share else ""
    print(text, flush=True)


def main(jobs, out):
    defaults = dict.fromkeys(QUICK)
    with new_node() as node, new_node() as other:
        daemons = {"agent": node.serve(**defaults)}

        def start(job):
            command = [*STEPWATCH, "run", "--", sys.executable, "-m", "benchmarks.jobs.wasteful_jobs", job]
            return node.start(command, {"PYTHONPATH": ROOT, "STEPWATCH_NAME": job})

        # The next job imports its framework meanwhile.
        waiting = start(jobs[0])
        for number, job in enumerate(jobs):
            process, waiting = waiting, start(jobs[number + 1]) if jobs[number + 1 :] else None
            # A new one, whose budget the job before has not spent.
            daemons["outside"] = other.serve(outside_sampling="own", **defaults)
            (node.folder / f"{job}.go").touch()
            process.wait_for(lambda job=job: daemons["agent"].workload(job), "its agent")
            began, readings = time.monotonic(), []
            while time.monotonic() - began < (WASTEFUL_SECONDS if job in WASTEFUL else HEALTHY_SECONDS):
                readings.append(utilization())
                time.sleep(0.05)
            assert process.popen.poll() is None, process.output
            for way, daemon in daemons.items():
                if not (workload := daemon.workload(job)).get("ledger"):
                    print(f"{job:30}{way:8}NO VERDICT", flush=True)
                    continue
                show(job, way, workload, *truth(process, workload, readings))
                if out:
                    with out.open("a") as file:
                        print(json.dumps(workload), file=file)
            process.kill()
            daemons["outside"].kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(WASTEFUL + HEALTHY))
    parser.add_argument("--out", type=Path, help="a file to which each job's whole status is added")
    options = parser.parse_args()
    main(options.jobs or WASTEFUL + HEALTHY, options.out)
