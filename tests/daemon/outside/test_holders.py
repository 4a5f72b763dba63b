"""Who holds a card, as a daemon in a container finds it. Plain files stand for the card's."""

import mmap
import os
import time

from stepwatch.daemon.devices.vendors import VENDORS
from stepwatch.daemon.outside.holders import holders
from stepwatch.daemon.owners import holding
from stepwatch.records.devices import Device
from tests.support.processes import calling


def hold(opened, has_context):
    files = [os.open(f"card{minor}", os.O_RDWR) for minor in opened]
    with open("context", "r+b") as file, mmap.mmap(file.fileno() if has_context else -1, 1):
        if worker := os.fork():
            print("holding", files, "with", worker, flush=True)
        time.sleep(600)


def test_a_job_holds_the_card_that_it_opens_most_and_monitors_and_workers_hold_none(node, monkeypatch):
    for name in ("card0", "card1", "context"):
        node.script("x", name)
    files = {"device_file": f"{node.folder}/card", "context_file": f"{node.folder}/context"}
    monkeypatch.setattr(holding, "VENDORS", [each._replace(**files) for each in VENDORS])
    job, monitor = (node.start(calling(hold, *how)) for how in (([0, 1, 1], True), ([0], False)))
    workers = [int(each.wait_for_output(r"with (\d+)\n")[1]) for each in (job, monitor)]
    cards = [Device(f"GPU-{minor}", "gpu", "nvidia", "H100", minor, minor=minor) for minor in (0, 1)]

    assert holders(cards, [job.pid, monitor.pid, *workers], ()) == {job.pid: "GPU-1"}
