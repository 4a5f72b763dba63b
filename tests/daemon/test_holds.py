"""Which workloads stay without windows, and for how long."""

import json
import os
import signal
import subprocess
import time

import pytest

from stepwatch.daemon import holds
from stepwatch.daemon.holds import Holds
from stepwatch.daemon.messages import Hello, Report, WindowClosed
from stepwatch.daemon.tenants import Peer, Tenant
from stepwatch.model import WindowSummary
from tests.daemon.test_trainer import PEER, SETTINGS, Job

TRAIN = ("ada", 1000, "train")


def windows_off(job, hello=None, peer=PEER):
    """For a process that joins the job's node."""
    trainer = job.workloads.admit(hello or Hello(1, "train"), peer, job.sent.append, job.now, SETTINGS)
    trainer.steer(job.now, SETTINGS)
    return trainer.snapshot(job.now).windows_off


def test_failures_and_a_lasting_slowdown_hold_for_the_next_process_until_a_good_profile():
    failing, slowed = Job(), Job()
    for _ in range(3):
        failing.window("failed")
    slowed.run(20)
    slowed.window(launch_ratio=1.5)
    slowed.run(40, steps=16, micro_batches=16)
    for job, reason in ((failing, "repeated_failures"), (slowed, "stays_slow")):
        assert windows_off(job) == windows_off(job, Hello(1, "train", rank=1)) == reason
        assert windows_off(job, Hello(1, "other")) is None
        assert windows_off(job, peer=Peer(Tenant(4321), None)) is None
        job.trainer.window_judged(
            WindowSummary(closed_at=0, first_step=1, reason="demand", outcome="ok"), None, SETTINGS
        )
        assert windows_off(job) is None


@pytest.mark.parametrize(
    ("seconds_after", "steps_after", "leaving", "blamed"),
    [
        (None, 0, False, True),
        (1, 0, False, True),
        (3, 0, False, False),
        (0, 4, False, False),
        (0, 0, True, False),
    ],
    ids=["inside", "just after", "later", "later, but read at once", "in good order"],
)
def test_which_ends_are_deaths(seconds_after, steps_after, leaving, blamed):
    job = Job()
    job.trainer.window_opening()
    if seconds_after is not None:
        job.trainer.window_closed(WindowClosed("first", 1, "ok"), 0)
    job.run(steps_after)
    job.trainer.reported(Report(timed=job.trainer.report.timed, leaving=leaving), 0, SETTINGS)
    job.trainer.hung_up(seconds_after or 0)
    assert windows_off(job) == ("died_in_window" if blamed else None)


@pytest.mark.parametrize(("death", "blamed"), [(signal.SIGTERM, False), (signal.SIGKILL, True)])
def test_a_preemption_inside_a_window_is_no_death_in_it(death, blamed):
    job = Job()
    with subprocess.Popen(["sleep", "600"]) as process:
        peer = Peer(Tenant(0), process.pid)
        trainer = job.workloads.admit(Hello(1, "train"), peer, job.sent.append, 0, SETTINGS)
        trainer.window_opening()
        process.send_signal(death)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        trainer.hung_up(0)
    assert windows_off(job) == ("died_in_window" if blamed else None)


def test_a_process_that_reconnects_did_not_die():
    job = Job()
    trainer = job.workloads.admit(Hello(1, "train", process="a1"), PEER, job.sent.append, 0, SETTINGS)
    trainer.window_opening()
    trainer.hung_up(0)
    assert windows_off(job, Hello(1, "train", process="b2")) == "died_in_window"
    assert windows_off(job, Hello(1, "train", process="a1")) is None


def test_holds_expire_and_one_user_cannot_push_out_those_of_another(monkeypatch):
    held = Holds()
    held.place(TRAIN, "stays_slow")
    names = [("eve", 1001, str(number)) for number in range(3 * holds.MOST_FOR_A_USER)]
    for name in names:
        held.place(name, "died_in_window")
    assert held.reason(TRAIN) == "stays_slow"
    assert [name for name in names if held.reason(name)] == names[-holds.MOST_FOR_A_USER :]
    later = time.monotonic() + holds.HOLD_SECONDS
    monkeypatch.setattr(time, "time", lambda: 1e12)
    assert held.reason(TRAIN) == "stays_slow"
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert held.reason(TRAIN) is None


def test_the_first_format_opens_and_a_damaged_file_is_set_aside(tmp_path):
    hold = {"workload": ["ada", 1000, "train"], "reason": "stays_slow", "seconds_left": 3600, "process": None}
    text = json.dumps({"version": 1, "holds": [hold]})
    (tmp_path / "holds.json").write_text(text)
    assert Holds(tmp_path).reason(TRAIN) == "stays_slow"
    (tmp_path / "holds.json").write_text(text[:40])
    assert Holds(tmp_path).reason(TRAIN) is None
    assert [path.read_text() for path in tmp_path.glob("holds.damaged-*")] == [text[:40]]
