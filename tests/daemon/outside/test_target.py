"""Bursts of one real process, with no daemon."""

import sys
import threading

import psutil

from stepwatch.daemon.outside import target


def test_a_burst_with_no_look_at_the_thread_does_not_wake_one_that_stood_still(node, monkeypatch):
    """The end of a process cuts a burst as short as that."""
    job = node.start([sys.executable, "-c", "import time; print('running', flush=True); time.sleep(600)"])
    job.wait_for_output("running")
    sleeper = target.Target(psutil.Process(job.pid))

    def doings():
        return {sample.doing for sample in sleeper.burst(1, 20, threading.Event())}

    job.wait_for(lambda: doings() == {"waiting"})
    monkeypatch.setattr(target, "SAMPLES_A_LOOK", 80)
    assert doings() == {"waiting"}
