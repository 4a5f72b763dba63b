"""One real daemon with 8 devices and 64 ranks: series for each rank, and the time of a scrape.

The devices are the tests' double of the NVIDIA library, and the ranks send made-up reports and one
real window each. The control is the same daemon with no ranks. Run it from the checkout's root:
`python -m benchmarks.node_scale`.
"""

import gzip
import json
import statistics
import time

import psutil

from stepwatch import protocol
from tests.support.agents import connect, hello, report
from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.processes import AS_PROMETHEUS_ASKS, http_get, new_node
from tests.support.tools import ROOT

DEVICES, RANKS, SCRAPES = 8, 64, 50
WINDOW = ROOT / "tests/analysis/recordings/windows/transformer-sync.pt.trace.json.gz"


def measure(daemon, title):
    times = []
    for _ in range(SCRAPES):
        started = time.perf_counter()
        packed = http_get(f"{daemon.url}/metrics", AS_PROMETHEUS_ASKS)
        times.append(time.perf_counter() - started)
    text = gzip.decompress(packed).decode()
    series = [line for line in text.splitlines() if not line.startswith("#")]
    of_one_rank = sum('rank="0"' in line for line in series)
    memory = psutil.Process(daemon.pid).memory_info().rss / 2**20
    milliseconds = statistics.median(times) * 1e3
    print(f"{title}: {len(series)} series, {of_one_rank} a rank, {milliseconds:.1f} ms, {memory:.0f} MiB")


def main():
    document = json.loads(gzip.decompress(WINDOW.read_bytes()))
    record, trace = json.dumps(document.pop("stepwatch")).encode(), json.dumps(document).encode()
    window = {"type": "window", "reason": "first", "first_step": 8, "outcome": "ok"}
    with new_node() as node:
        double = NvmlDouble(node.folder, [h100() for _ in range(DEVICES)])
        daemon = node.serve(env=double.env, sample_interval=None, verdict_span=None)
        measure(daemon, "no ranks")
        ranks = [connect(daemon, hello("train", rank=rank, world_size=RANKS)) for rank in range(RANKS)]
        for number, rank in enumerate(ranks):
            protocol.send(rank, report(0, double.uuid(number % DEVICES)))
            protocol.send(rank, window | {"record_bytes": len(record), "trace_bytes": len(trace)})
            rank.sendall(record + trace)
        steps = 0
        while len(daemon.samples("stepwatch_window_kernels")) < RANKS or steps < 100:
            steps += 20
            assert steps < 2000, f"not every window was analysed:\n{daemon.output}"
            for number, rank in enumerate(ranks):
                protocol.send(rank, report(steps, double.uuid(number % DEVICES)))
            time.sleep(2)
        measure(daemon, f"{RANKS} ranks")


if __name__ == "__main__":
    main()
