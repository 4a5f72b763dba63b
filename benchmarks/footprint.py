"""The daemon's CPU, memory and scrape time, beside nvitop-exporter's.

Both sample once a second, at the same time, while another process keeps the GPU busy. The control is a
second nvitop-exporter. Run it from the checkout's root, after `pip install nvitop-exporter`:
`python -m benchmarks.footprint`. With `--double` it needs no GPU, and leaves out what the driver costs.
"""

import argparse
import contextlib
import gzip
import socket
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field

import psutil

from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.processes import AS_PROMETHEUS_ASKS, QUICK, Process, http_get, new_node

# Seconds from scrape to scrape, and how long that goes on.
PHASES = ((1, 20), (15, 30))
BUSY = """
import torch
matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
(matrix @ matrix).sum().item()
print("busy", flush=True)
while True:
    (matrix @ matrix).sum().item()
"""
# Left alone, it finds a name for the host by connecting a socket to an outside address.
NVITOP = "from nvitop_exporter import cli; cli.get_ip_address = lambda: 'localhost'; cli.main()"


@dataclass
class Exporter:
    name: str
    process: Process
    url: str
    series: int = 0
    scrape_seconds: list[float] = field(default_factory=list)

    def family(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self):
        """By each process's own clock, which is finer than /proc and counts threads that have ended."""
        return sum(
            time.clock_gettime(~member.pid << 3 | 2) + sum(member.cpu_times()[2:4])
            for member in self.family()
        )

    def mebibytes(self, kind):
        return sum(getattr(member.memory_full_info(), kind) for member in self.family()) / 2**20

    def scrape(self):
        started = time.perf_counter()
        body = http_get(f"{self.url}/metrics", AS_PROMETHEUS_ASKS)
        self.scrape_seconds.append(time.perf_counter() - started)
        text = gzip.decompress(body).decode()
        self.series = sum(not line.startswith("#") for line in text.splitlines())
        return text


def start_stepwatch(node, env):
    no_schedulers = {"STEPWATCH_KUBELET_SOCKET": "", "STEPWATCH_SLURM_MAPPING_DIR": ""}  # the default
    daemon = node.serve(env=env | no_schedulers, outside_sampling="own", **dict.fromkeys(QUICK))
    assert daemon.samples("stepwatch_device_info", kind="gpu"), f"no GPU was found:\n{daemon.output}"
    return Exporter("stepwatch", daemon, daemon.url)


def start_nvitop(name, node, env):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-c", NVITOP, "--bind-address=127.0.0.1", f"--port={port}", "--interval=1"]
    exporter = Exporter(name, node.start(command, env), f"http://127.0.0.1:{port}")

    def has_sampled():
        with contextlib.suppress(OSError):
            return "gpu_utilization_Percentage{" in exporter.scrape()

    exporter.process.wait_for(has_sampled, "the first reading")
    return exporter


def compile_both(node, env):
    """An installed program has its bytecode. One that compiles itself as it starts holds more memory."""
    subprocess.run(
        [sys.executable, "-c", "import nvitop_exporter.cli"], env=node.environment(**env), check=True
    )
    start_stepwatch(node, env).process.stop()


def percent_of_a_core(exporters, scrape_interval, seconds):
    before, started = [exporter.cpu_seconds() for exporter in exporters], time.monotonic()
    for turn in range(seconds // scrape_interval):
        # Each goes first in turn, and the moment drifts across the second in which they sample.
        time.sleep(max(0.0, started + turn * scrape_interval + turn * 0.13 % 0.9 - time.monotonic()))
        for position in range(len(exporters)):
            exporters[(turn + position) % len(exporters)].scrape()
    time.sleep(max(0.0, started + seconds - time.monotonic()))
    used = [exporter.cpu_seconds() - then for exporter, then in zip(exporters, before, strict=True)]
    return [100 * each / (time.monotonic() - started) for each in used]


def show(title, figures, most=None):
    ours, theirs, control = figures
    verdict = "" if most is None else f"{'holds' if ours / theirs <= most else 'MISSES'}: at most {most}"
    ratios = f"{ours / theirs:8.2f}{control / theirs:9.2f}"
    print(f"{title:44}{ours:10.3f}{theirs:10.3f}{ratios}  {verdict}".rstrip(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--double", action="store_true", help="use the tests' double of NVIDIA's library")
    on_double = parser.parse_args().double
    with new_node() as node:
        env = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": node.folder / "bytecode"}
        if on_double:
            env |= NvmlDouble(node.folder, [h100()]).env
        busy = None if on_double else node.start([sys.executable, "-c", BUSY])
        compile_both(node, env)
        if busy:
            busy.wait_for_output("busy")
        exporters = [
            start_stepwatch(node, env),
            start_nvitop("nvitop", node, env),
            start_nvitop("control", node, env),
        ]
        for exporter in exporters:
            exporter.scrape()
            exporter.scrape_seconds.clear()

        print(f"{'':44}{'stepwatch':>10}{'nvitop':>10}{'ratio':>8}{'control':>9}")
        for interval, seconds in PHASES:
            shares = percent_of_a_core(exporters, interval, seconds)
            show(f"CPU, % of a core, scraped every {interval} s", shares, 1)
        show("Memory (PSS), MiB", [each.mebibytes("pss") for each in exporters])
        show("Memory (RSS), MiB", [each.mebibytes("rss") for each in exporters])
        show("Memory that no other process shares, MiB", [each.mebibytes("uss") for each in exporters])
        times = [statistics.median(each.scrape_seconds) for each in exporters]
        show("Series", [each.series for each in exporters])
        show("A scrape, ms", [1e3 * each for each in times])
        each_series = [1e6 * seconds / each.series for seconds, each in zip(times, exporters, strict=True)]
        show("A scrape for each series, µs", each_series)
        parts = (f"{member.memory_full_info().pss / 2**20:.1f}" for member in exporters[0].family())
        print(f"PSS of the daemon and of each child, MiB: {', '.join(parts)}")
        assert not busy or busy.popen.poll() is None, f"the GPU did not stay busy:\n{busy.output}"


if __name__ == "__main__":
    main()
