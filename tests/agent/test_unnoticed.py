"""Ordinary things that a job does, and that the agent's threads and wrappers could get in the way of."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from pathlib import Path

import cloudpickle
import torch

from stepwatch.agent.process.threads import HiddenThread
from stepwatch.agent.tracers.ascend.capture import Capture
from tests.support.in_job import in_job

JOBS = Path(__file__).parent / "jobs"


@in_job
def test_threading_lists_none_of_the_agents_threads(loop):
    loop.open_window()
    assert len(sys._current_frames()) > 1 and threading.enumerate() == [threading.main_thread()]


@in_job
def test_a_signal_that_the_job_blocks_waits_for_it(loop):
    loop.window()  # torch's profiler has a thread of its own during the first
    loop.open_window(units=50)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    os.kill(os.getpid(), signal.SIGTERM)
    loop.result()
    assert signal.sigwait({signal.SIGTERM}) == signal.SIGTERM


def test_a_parser_that_our_thread_starts_has_no_signal_blocked():
    lines, capture = [], Capture()
    HiddenThread(lambda: lines.append(capture._run(["grep", "SigBlk", "/proc/self/status"]))).join()
    capture.discard()
    assert lines[0].split() == ["SigBlk:", "0" * 16]


def test_a_job_under_gevent_keeps_its_signals_and_gets_no_window(node):
    daemon = node.serve()
    job = node.train(JOBS / "under_gevent.py")
    job.wait_for(
        lambda: daemon.workload().get("steps") and daemon.workload()["windows_off"] == "green_threads"
    )
    (node.folder / "stop").touch()
    job.finish()


@in_job
def test_torchscript_compiles_a_save(loop):
    warnings.simplefilter("ignore")  # TorchScript is deprecated

    @torch.jit.script
    def save(value: torch.Tensor):
        torch.save(value, "saved.pt")

    save(loop.batch)
    assert os.path.getsize("saved.pt") > 0


@in_job
def test_wrapped_builtins_are_pickled_by_name_and_do_not_become_methods(loop):
    for function in (gc.collect, os._exit, os.fork, signal.signal):
        assert pickle.loads(pickle.dumps(function)) is function
    assert type("Tidy", (), {"collect": gc.collect})().collect() >= 0


@in_job
def test_a_scripts_own_optimizer_is_counted_and_pickles_without_the_agent(loop):
    class Halving(torch.optim.Optimizer):
        def step(self, divisor=2):
            return 84 // divisor

    Halving(loop.model.parameters(), {})
    loop.optimizer = Halving(loop.model.parameters(), {})
    before = loop.report()["steps"]
    loop.steps(10)
    assert loop.report()["steps"] == before + 10
    try:
        loop.optimizer.step(0)
    except ZeroDivisionError as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    assert len(files) == 3 or sys.version_info < (3, 11), files  # this line, torch's wrapper, the step
    pickled = cloudpickle.dumps(loop.optimizer)
    loaded = subprocess.run(
        [sys.executable, "-E", JOBS / "unpickle.py"], input=pickled, stdout=subprocess.PIPE, check=True
    )
    assert loaded.stdout == b"42\n"
