"""What Stepwatch costs a job at the default settings: `python -m benchmarks.direct_cost [LOOP ...]`.

A real job trains with no agent, then with timers only, then with windows, beside the real daemon.
- Always on: the time inside the agent's hooks, by probes around them, and all of its reporting thread's
  CPU time, though a busy device hides both. The control is the probes with no agent between them.
- Windows: their interval, and their part of the budget, are scaled to make them frequent. A window costs
  what the steps around it took beyond the nearby ones, by events on the device. That is scaled down
  again. The first window is left out. The control takes the same sums where no agent ran.
"""

import argparse
import json
import math
import re
import signal
import statistics
import sys

from stepwatch.daemon.settings import load
from tests.support.processes import QUICK, new_node
from tests.support.tools import ROOT

DEFAULTS = load({}, {})
# The scale, and how many windows to measure. One in four has operators and shapes.
LOOPS = {"GPU-bound": (None, 8), "launch-bound": (None, 8), "compiled": (None, 8), "30-second steps": (16, 2)}
# With no scale given, windows get about this share, however little of the budget the timers leave.
SCALED_SHARE = 0.25
# A window's pauses come before and after its steps, and its record is sent after that.
WINDOW_SECONDS = 0.5
NEARBY_SECONDS = 0.6


def run(kind, scale, count):
    """The scale, the job's timeline, its windows, and `stepwatch_overhead_seconds_total` at its end."""
    with new_node() as node:
        config = node.folder / "stepwatch.toml"
        # A young job then reports every 5 s, as an older one does at the default interval.
        config.write_text('timers_only = true\nsample_interval = "2500ms"')
        daemon = node.serve("--config", config, **dict.fromkeys(QUICK))
        job = node.start([sys.executable, "-m", "benchmarks.jobs.timed_job", kind], {"PYTHONPATH": ROOT})
        timers = float(job.wait_for(lambda: re.search(r"timers cost (\S+)\n", job.output), timeout=300)[1])

        spare = max(0, DEFAULTS.overhead_budget - timers)
        scale = scale or 2 ** min(12, round(math.log2(SCALED_SHARE / (spare or SCALED_SHARE))))
        interval, budget = DEFAULTS.window_interval / scale, timers + scale * spare
        print(f"{kind}, at scale {scale}; by the agent's figure the timers cost {timers:.4%}", flush=True)
        config.write_text(f'window_interval = "{interval:f}s"\noverhead_budget = {budget}')
        daemon.popen.send_signal(signal.SIGHUP)
        wanted = 1 + count * (spare > 0)
        job.wait_for(lambda: len(daemon.good_windows()) >= wanted, "the windows", timeout=300)
        windows = daemon.good_windows()
        (node.folder / "stop").touch()
        job.finish()
        daemon.wait_for(lambda: daemon.workload()["state"] == "ended")
        later = [window for window in daemon.workload()["windows"] if window not in windows[1:]]
        metric = daemon.value("stepwatch_overhead_seconds_total") - sum(w["cost_seconds"] for w in later)
        return scale, json.loads((node.folder / "timeline.json").read_text()), windows[1:], metric


def excess(seconds, first, usual):
    """What the units from `first` on, for as long as a window may last, took beyond those beside them."""
    end, nearby = first + 4 + round(WINDOW_SECONDS / usual), round(NEARBY_SECONDS / usual)
    beside = seconds[first - nearby : first] + seconds[end : end + nearby]
    return sum(seconds[first:end]) - (end - first) * statistics.mean(beside)


def report(scale, timeline, windows, metric):
    seconds, marks = timeline["unit_seconds"], timeline["marks"]

    def share(field, a, b):
        return (marks[b][field] - marks[a][field]) / sum(seconds[marks[a]["unit"] : marks[b]["unit"]])

    usual = statistics.mean(seconds[marks[2]["unit"] : marks[3]["unit"]])
    hooks, reports, own = (share(field, 2, 3) for field in ("hooks", "reporting", "own"))
    print(f"  {usual * 1e3:.1f} ms a micro-batch")
    print(f"  hooks {hooks:.4%} ({hooks * usual * 1e6:.0f} µs), control {share('hooks', 0, 1):.4%}")
    print(f"  reports {reports:.4%}")
    total = hooks - share("hooks", 0, 1) + reports
    if windows:
        starts = [timeline["step_ends"][window["first_step"]] - 1 for window in windows]
        period = scale * usual * (starts[-1] - starts[0]) / (len(starts) - 1)
        costs = [excess(seconds, start, usual) for start in starts]
        margin = round(2 * (WINDOW_SECONDS + NEARBY_SECONDS) / usual)
        alone = range(marks[0]["unit"] + margin // 2, marks[1]["unit"] - margin, margin // 3)
        controls = [excess(seconds, start, usual) for start in alone]
        print(f"  windows {statistics.mean(costs) / period:.4%}: one in {period:.0f} s, of", end=" ")
        print(*(f"{cost * 1e3:.0f}" for cost in costs), "ms; by the agent's figures", end=" ")
        print(*(f"{window['cost_seconds'] * 1e3:.0f}" for window in windows))
        noise = 2 * statistics.stdev(controls) / len(costs) ** 0.5
        print(f"  control {statistics.mean(controls) / period:+.4%} ± {noise / period:.4%}")
        total += statistics.mean(costs) / period
        own += (metric - marks[4]["own"]) / len(costs) / period
    print(f"  in all {total:.4%}; the metric gives {own:.4%}, {own / total - 1:+.0%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loops", nargs="*", metavar="LOOP", help=", ".join(LOOPS))
    for kind in parser.parse_args().loops or LOOPS:
        report(*run(kind, *LOOPS[kind]))
