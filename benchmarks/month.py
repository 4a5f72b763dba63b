"""Memory and series over a simulated month of one process: `python -m benchmarks.month`.

It trains and stalls by turns, and nearly every stalled sample has a stack that was never seen before. The
daemon's own code takes a report and a reading for each minute.
"""

import gc
import random

import psutil

from tests.daemon.workloads.simulated_process import SimulatedProcess
from tests.dashboards.snapshots import job, scraped

if __name__ == "__main__":
    process = SimulatedProcess(random.Random(0), 200, 100, range(2, 10**6))
    for day in range(1, 31):
        for _ in range(24 * 60):
            status = process.tick(60, reports=True)
        gc.collect()
        series, mebibytes = len(scraped(job(status))), psutil.Process().memory_info().rss / 2**20
        error = sum(status.wall_seconds.values()) - process.now
        print(f"day {day}: {series} series, {mebibytes:.1f} MiB, ledger off by {error:.3f} s", flush=True)
