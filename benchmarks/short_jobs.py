"""Whether 1,000 short jobs, one after another, leave anything behind in the daemon.

Each is a real torch process with the agent and a name of its own, listed on the card of the tests' NVML
double. One in ten is killed, and one in fifty stays for a window. The control is a second daemon,
which is scraped as often and gets no jobs. Both first see ten jobs, so that what is loaded on first use does
not count as a leak. They sample ten times a second. Run it from the checkout's root:
`python -m benchmarks.short_jobs`.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

from tests.support.hardware.nvml_double import GIB, NvmlDouble, h100
from tests.support.processes import new_node
from tests.support.tools import ROOT

WARM_UP_JOBS, JOBS_A_SCRAPE = 10, 5


class Footprint(NamedTuple):
    """Of the daemon with its children."""

    series: int
    descriptors: int
    threads: int
    processes: int
    private_kib: int


class Site:
    """A daemon on a node of its own."""

    def __init__(self, node, keep_ended):
        self.node = node
        self.double = NvmlDouble(node.folder, [h100(processes=[])])
        self.daemon = node.serve(env=self.double.env, keep_ended=keep_ended)
        # The one series that may need a second reading.
        self.daemon.wait_for(lambda: self.daemon.samples("stepwatch_host_cpu_utilization_ratio"))

    def watch(self, pid, name, ending):
        self.double.set(0, processes=[(pid, GIB, 0.5)])
        try:
            if ending == "killed":
                self.daemon.wait_for_output(f"has connected, with pid {pid}\n")
            elif ending == "window":
                self.daemon.wait_for(lambda: self.traces(name), f"a window of {name}")
        finally:
            if ending != "plain":
                os.kill(pid, signal.SIGKILL if ending == "killed" else signal.SIGTERM)

    def traces(self, name="*"):
        return list(self.node.state_dir.glob(f"traces/*/{name}/*.gz"))

    def footprint(self):
        root = psutil.Process(self.daemon.pid)
        while True:
            with contextlib.suppress(psutil.Error):  # an analyser has just ended
                family = [root, *root.children(recursive=True)]
                return Footprint(
                    descriptors=sum(member.num_fds() for member in family),
                    threads=sum(member.num_threads() for member in family),
                    processes=len(family),
                    private_kib=sum(_anonymous_kib(member) for member in family),
                    series=sum(not line.startswith("#") for line in self.daemon.scrape().splitlines()),
                )

    def at_rest(self):
        """The least of several looks, since a sweep holds a file open for a moment."""
        self.double.set(0, processes=[])
        busy = ("workload=", "owner=")
        self.daemon.wait_for(lambda: not any(map(self.daemon.scrape().count, busy)), "the last job to expire")
        self.daemon.wait_for(lambda: self.footprint().processes == 2, "the last analysis")
        return Footprint(*map(min, zip(*(self.footprint() for _ in range(10)), strict=True)))


def _anonymous_kib(process):
    """Not PSS, which moves whenever another process maps the same libraries."""
    return sum(mapping.anonymous for mapping in process.memory_maps()) >> 10


@contextlib.contextmanager
def job_runner():
    command = [sys.executable, "-m", "benchmarks.jobs.short_jobs_parent"]
    with new_node() as own:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=ROOT, env=own.environment(), **pipes) as parent:

            def run(site, number):
                ending = "window" if number % 50 == 0 else "killed" if number % 10 == 5 else "plain"
                print(site.node.socket, f"job-{number}", ending, file=parent.stdin, flush=True)
                site.watch(int(parent.stdout.readline()), f"job-{number}", ending)
                assert int(parent.stdout.readline()) == (-signal.SIGKILL if ending == "killed" else 0)

            yield run


def show(title, footprint):
    print(f"{title:28}" + "".join(f"{figure:>13}" for figure in footprint), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="in each round")
    parser.add_argument(
        "--rounds", type=int, default=1, help="a leak grows with each; a high-water mark does not"
    )
    parser.add_argument("--keep-ended", default="10s", help="the daemon's setting")
    options = parser.parse_args()
    with new_node() as first, new_node() as second, job_runner() as run:
        tried, control = Site(first, options.keep_ended), Site(second, options.keep_ended)
        show("", Footprint._fields)
        show("just started", tried.at_rest())
        for site in (tried, control):
            for number in range(WARM_UP_JOBS):
                run(site, -number)
        before = tried.at_rest(), control.at_rest()
        show("before", before[0])
        started, most = time.monotonic(), before[0]
        for number in range(1, options.jobs * options.rounds + 1):
            run(tried, number)
            if number % JOBS_A_SCRAPE == 0:
                control.footprint()
                most = Footprint(*map(max, most, tried.footprint()))
            if number % options.jobs == 0:
                show("most", most)
                show(f"after {number} jobs, {time.monotonic() - started:.0f} s", tried.at_rest())
        for title, site, then in zip(("after / before", "control"), (tried, control), before, strict=True):
            show(title, (f"{now / was:.3f}" for now, was in zip(site.at_rest(), then, strict=True)))
        connected = tried.daemon.output.count("has connected")
        print(f"With the first ten, {connected} jobs connected and {len(tried.traces())} traces were stored.")


if __name__ == "__main__":
    main()
