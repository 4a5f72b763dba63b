"""`stepwatch profile --pid` on a machine with no accelerator."""

import time
from pathlib import Path

import pytest

from tests.live import wall_jobs
from tests.support.processes import line_of
from tests.support.verdicts import has_verdict


def slow_metric():
    trainer = wall_jobs.Trainer()
    print("running", flush=True)
    while True:
        trainer.steps_for(0.1)
        end = time.monotonic() + 0.4
        while time.monotonic() < end:
            sum(range(100_000))  # in Python


def healthy():
    trainer = wall_jobs.Trainer()
    print("running", flush=True)
    while True:
        trainer.step(wall_jobs.X.repeat(32, 1))


@pytest.mark.parametrize(
    ("function", "cause", "where"),
    [(slow_metric, "host_code", line_of(Path(__file__), "# in " + "Python")), (healthy, "none", None)],
)
def test_python_code_is_lost_and_operators_are_not(node, function, cause, where):
    job = node.run(function, agent=False).favour()
    job.wait_for_output("running")
    answer = node.json("profile", "--pid", job.pid, "--seconds", 3)

    assert has_verdict(answer, cause, where), answer
    assert (answer["device_uuid"], max(answer["phases"], key=answer["phases"].get)) == (None, "training")


def test_bad_input_gets_one_line(node):
    other = node.start(["sleep", "600"])
    for arguments, message in (
        (["--pid", other.pid], "is not a Python"),
        (["--pid", 4_200_000], "there is no process 4200000"),
        (["--pid", other.pid, "--seconds", "soon"], "--seconds"),
        (["--pid", other.pid, "train"], "goes only with"),
        (["--seconds", 3], "goes with --pid"),
    ):
        result = node.command("profile", *arguments)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1) and message in result.stderr, (
            result.stderr
        )
