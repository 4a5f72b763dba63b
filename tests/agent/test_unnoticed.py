"""Ordinary things that a job does, and that the agent's threads and wrappers could get in the way of."""

import sys

from tests.support.processes import QUICK_IMPORT
from tests.support.scripts import passes


def test_a_job_that_waits_for_all_its_threads_ends(node):
    node.serve(window_interval="1h")
    job = node.train(
        f"""{QUICK_IMPORT}
import os, threading, torch
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters())
while not os.path.exists("stop"):
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    assert threading.enumerate() == [threading.main_thread()]
"""
    )
    job.wait_for(lambda: node.command("profile").returncode == 0, "a window")
    (node.folder / "stop").touch()
    job.finish()


def test_a_signal_that_the_job_blocks_waits_for_it(node):
    passes(
        node,
        """
        import signal
        ask()
        result()  # torch's profiler has a thread of its own during the first
        open_window(units=100, seconds=60)
        while not windows.open._sampler._samples:
            time.sleep(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        os.kill(os.getpid(), signal.SIGTERM)
        result()
        assert signal.sigwait({signal.SIGTERM}) == signal.SIGTERM
        """,
        OPENBLAS_NUM_THREADS=1,
    )


def test_a_parser_that_our_thread_starts_has_no_signal_blocked(node):
    source = """
        from stepwatch.agent.ascend_capture import Capture
        from stepwatch.agent.threads import HiddenThread
        HiddenThread(lambda: print(Capture()._run(["grep", "SigBlk", "/proc/self/status"]))).join()
        """
    assert node.start([sys.executable, node.script(source)]).finish().split() == ["SigBlk:", "0" * 16]


def test_a_job_under_gevent_keeps_its_signals(node):
    daemon = node.serve()
    job = node.train(
        f"""from gevent import monkey; monkey.patch_all()
{QUICK_IMPORT}
import os, signal, time, torch
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters())
while not os.path.exists("stop"):
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    time.sleep(0.001)  # the agent's turn
assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()
"""
    )
    job.wait_for(lambda: daemon.workload().get("windows"), "a window")
    (node.folder / "stop").touch()
    job.finish()


def test_torchscript_compiles_a_save(node):
    passes(
        node,
        """
        import warnings
        warnings.simplefilter("ignore")  # TorchScript is deprecated

        @torch.jit.script
        def save(value: torch.Tensor):
            torch.save(value, "saved.pt")

        save(batch)
        assert os.path.getsize("saved.pt") > 0
        """,
    )


def test_a_scripts_own_optimizer_is_counted_and_pickles_without_the_agent(node):
    passes(
        node,
        """
        import cloudpickle, traceback

        class Halving(torch.optim.Optimizer):
            def step(self, divisor=2):
                return 84 // divisor

        Halving(model.parameters(), {})
        optimizer = Halving(model.parameters(), {})
        before = api._recorder.timers.steps
        for _ in range(10):
            model(batch).sum().backward()
            optimizer.step()
        assert api._recorder.timers.steps == before + 10
        try:
            optimizer.step(0)
        except ZeroDivisionError as error:
            files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        assert len(files) == 3 or sys.version_info < (3, 11), files  # this line, torch's wrapper, the step
        with open("optimizer.pickle", "wb") as file:
            cloudpickle.dump(optimizer, file)
        """,
    )
    load = "import pickle, sys; sys.modules['stepwatch'] = None; "
    load += "print(pickle.load(open('optimizer.pickle', 'rb')).step())"
    assert node.start([sys.executable, "-c", load]).finish().splitlines()[-1] == "42"
