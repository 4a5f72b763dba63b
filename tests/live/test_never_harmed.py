"""A real job beside a daemon that dies or raves, and a real daemon beside a job that dies."""

import contextlib
import json
import signal
import socket
import sys

import pytest
import torch

import stepwatch
from stepwatch import protocol
from tests.support.stored_windows import suspensions

JOB = "deterministic"
FOR_EVER = 10**9


def inside_a_window(node, job, action):
    (node.folder / "draft").write_text(action)
    (node.folder / "draft").replace(node.folder / "inside")
    job.wait_for(lambda: not (node.folder / "inside").exists(), "a window")


def own_lines(output):
    return [line for line in output.splitlines() if "no daemon answers" not in line]


def assert_ends_as_without_stepwatch(node, job):
    (node.folder / "stop").touch()
    watched = own_lines(job.finish(1))
    (node.folder / "stop").unlink()
    alone = node.start([sys.executable, node.folder / "train.py", watched[0].split()[0]])
    assert watched == alone.finish(1).splitlines()


def test_the_daemon_is_killed_and_then_frozen_inside_a_window(node):
    daemon = node.serve(window_interval="200ms")
    job = node.train(JOB, FOR_EVER)
    inside_a_window(node, job, f"kill {daemon.pid} {signal.SIGKILL:d}")
    daemon.finish(-signal.SIGKILL)
    daemon = node.serve(window_interval="200ms")
    job.wait_for(daemon.good_windows, "a window with the new daemon")
    inside_a_window(node, job, f"kill {daemon.pid} {signal.SIGSTOP:d}")
    assert_ends_as_without_stepwatch(node, job)


def framed(**message):
    return protocol.frame(json.dumps(message).encode())


NONSENSE = [
    b"\xff" * 64,
    protocol.frame(b"[" * 100_000),
    protocol.frame(b"null"),
    framed(type="settings", report_seconds=float("nan")),
    framed(type="open_window", every=0),
    framed(type="open_window", units=[], seconds="soon"),
    framed(type="open_window", gap_seconds=float("nan"), offset=10**400, max_trace_bytes=-1),
]


def test_a_daemon_that_sends_nonsense_or_is_of_a_later_release(node):
    later = framed(type="hologram", depth=3) + framed(type="open_window", gap_seconds=0, colour="blue")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(node.socket))
        server.listen()
        server.settimeout(90)
        job = node.train(JOB, FOR_EVER)
        for bad in NONSENSE:
            with server.accept()[0] as connection, contextlib.suppress(ConnectionError):
                connection.settimeout(90)
                connection.sendall(bad)
                while connection.recv(1 << 16):  # until the agent hangs up
                    pass
        with server.accept()[0] as connection:
            connection.settimeout(90)
            connection.sendall(later)
            while (message := protocol.receive(connection))["type"] != "window":
                pass
            assert message["outcome"] == "ok" and message["trace_bytes"]
    assert_ends_as_without_stepwatch(node, job)


@pytest.mark.parametrize(
    ("death", "status"),
    [(f"die {signal.SIGKILL:d}", -signal.SIGKILL), ("fail", 1)],
    ids=["killed", "raises"],
)
def test_after_a_death_inside_a_window_the_next_process_gets_none_until_a_good_profile(node, death, status):
    daemon = node.serve()
    job = node.fork(JOB, FOR_EVER)
    inside_a_window(node, job, death)
    job.finish(status)
    daemon.wait_for(lambda: suspensions(node))
    daemon.kill()

    daemon = node.serve(window_interval="200ms")
    job = node.fork(JOB, FOR_EVER)
    job.wait_for(lambda: daemon.workload().get("steps", 0) > 300, "steps")
    assert daemon.value("stepwatch_windows_off", reason="died_in_window") == 1
    assert daemon.workload()["windows"] == []
    node.json("profile")
    job.wait_for(lambda: any(window["reason"] == "scheduled" for window in daemon.good_windows()))


def test_a_job_that_exits_inside_a_window_is_not_suspended(node):
    daemon = node.serve()
    job = node.fork(JOB, FOR_EVER)
    inside_a_window(node, job, "exit 3")
    job.finish(3)
    daemon.wait_for(lambda: daemon.workload()["state"] == "ended")
    daemon.stop()
    assert not suspensions(node)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a bare raise ignores a changed traceback")
def test_no_wrapper_shows_in_a_traceback(node):
    (node.folder / "safetensors").mkdir()
    (node.folder / "safetensors/__init__.py").touch()
    node.job("broken_library", "safetensors/torch")
    watched = node.train("failing_calls")
    alone = node.start([sys.executable, node.folder / "train.py"]).finish().splitlines()
    assert len(alone) == 8
    assert own_lines(watched.finish()) == alone


def test_one_variable_turns_the_agent_off(node):
    job = node.run(use_every_call, env={"STEPWATCH_DISABLE": 1}, fresh=True)
    assert job.finish().splitlines()[-1] == "False 1"


def use_every_call():
    stepwatch.start()
    torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
    with stepwatch.section("work"):
        stepwatch.step()
    print("stepwatch.agent.frameworks.torch.hooks" in sys.modules, len(sys._current_frames()))
