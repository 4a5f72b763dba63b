"""Which processes the watch lists. The card is made up, and has only the test's own process."""

import asyncio
import sys
import time

from stepwatch.daemon.outside.watch import OutsideWatch
from stepwatch.daemon.settings import load
from stepwatch.daemon.workloads.registry import Workloads
from stepwatch.records.devices import Device, DeviceProcess

SETTINGS = load({"sample_interval": "50ms"}, {})


def test_a_process_that_ends_during_a_burst_is_not_listed_anew(node):
    """A large one still holds its card for seconds."""
    job = node.start([sys.executable, "-c", "import time; print('running', flush=True); time.sleep(600)"])
    job.wait_for_output("running")
    card = Device("GPU-1", "gpu", "nvidia", "H100", 0, utilization=0.0, processes=(DeviceProcess(job.pid),))
    workloads = Workloads(pids_match_drivers=True)
    watch = OutsideWatch(workloads, pids_match_drivers=True)

    async def ends_during_a_burst():
        workloads.advance([card], time.monotonic(), SETTINGS)
        await watch.look([card], SETTINGS)
        sampling = asyncio.create_task(watch.sample(SETTINGS))
        await asyncio.sleep(0)
        if workload := next((each for each in workloads.workloads if each.is_being_sampled), None):
            workload.end(time.monotonic(), hung_up=True)
        await sampling
        return workload

    workload = job.wait_for(lambda: asyncio.run(ends_during_a_burst()))
    assert (workloads.workloads, workload.member.ending) == ([workload], "killed")
