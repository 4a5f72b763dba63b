"""500 windows in a job with a pinned loader and NCCL, beside the real daemon: `python -m benchmarks.soak`.

Memory is what a process has resident, and on a GPU also what the driver counts for it. Growth is the slope
of a line through the readings after the first 100 windows. The control is the same job and daemon with
timers only, read at the same moments.
"""

import argparse
import collections
import statistics

import psutil

from tests.support.processes import new_node
from tests.support.tools import ROOT

JOB = ROOT / "benchmarks" / "jobs" / "soak_job.py"
FILLING = 0.2  # of the windows


def main(wanted):
    with new_node() as node, new_node() as other:
        often = {"window_interval": "100ms", "sample_interval": "50ms"}
        daemon, idle = node.serve(**often), other.serve("--timers-only", **often)
        job, control = (each.train(JOB) for each in (node, other))
        processes = {"job": job, "daemon": daemon, "control job": control, "control daemon": idle}
        kernels, readings = {}, collections.defaultdict(list)
        counts = []

        def more_windows():
            workload = daemon.workload()
            assert workload.get("windows_off") is None, workload["windows_off"]
            for window in workload.get("windows", ()):
                assert window["outcome"] == "ok", window
                kernels[window["id"]] = window["kernel_count"]
            return len(kernels) >= (counts[-1] if counts else 0) + wanted / 25

        while len(kernels) < wanted:
            job.wait_for(more_windows, "more windows")
            counts.append(len(kernels))
            for name, process in processes.items():
                readings[name].append(psutil.Process(process.pid).memory_info().rss / 1e6)
            on_gpu = {
                process["pid"]: process["memory_bytes"]
                for device in daemon.status()["devices"]
                for process in device["processes"] or ()
            }
            for name, watcher in (("job", daemon), ("control job", idle)):
                if taken := on_gpu.get(watcher.workload()["pid"]):
                    readings[f"{name} on GPU"].append(taken / 1e6)
            latest = (f"{name} {megabytes[-1]:.1f}" for name, megabytes in readings.items())
            print(f"{len(kernels)} windows; MB:", ", ".join(latest), flush=True)
        for each, process in ((node, job), (other, control)):
            (each.folder / "stop").touch()
            process.finish()

    print(
        f"{len(kernels)} windows, all good, with {min(kernels.values())} to {max(kernels.values())} kernels"
    )
    later = round((1 - FILLING) * len(counts))
    for name, megabytes in readings.items():
        slope = statistics.linear_regression(counts[-later:], megabytes[-later:]).slope
        print(f"{name:20}{slope * 1e3:+6.1f} kB a window")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=500)
    main(parser.parse_args().windows)
