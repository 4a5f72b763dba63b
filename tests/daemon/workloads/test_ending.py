"""What the end of a process says of the stall before it."""

import signal

import pytest

from stepwatch.daemon.messages import Exit
from stepwatch.records.job import Site
from stepwatch.records.runs import RunError
from tests.daemon.workloads.test_workload import Job

STALL = RunError("Stalled", "train.py:7")
CLEANS_UP = {"seconds": 10, "steps": 0, "moving": True}


@pytest.mark.parametrize(
    ("then", "said", "end"),
    [
        (CLEANS_UP, Exit(128 + signal.SIGTERM), ("killed", STALL)),
        (CLEANS_UP, Exit(1, "KeyboardInterrupt"), ("killed", STALL)),
        (CLEANS_UP, None, ("killed", STALL)),
        (CLEANS_UP, Exit(0), ("finished", None)),
        (CLEANS_UP, Exit(), ("unknown", None)),
        (CLEANS_UP, Exit(1, "ValueError"), ("failed", RunError("ValueError"))),
        (CLEANS_UP | {"seconds": 60}, None, ("killed", None)),
        ({"seconds": 4}, None, ("killed", None)),
    ],
)
def test_a_stall_outlasts_a_clean_up_but_not_a_recovery(then, said, end):
    job = Job()
    job.run(10)
    assert job.run(310, steps=0, utilization=0, stack=(Site("train.py", 7, "main"),)).state == "stalled"
    assert job.run(**then, utilization=0, stack=(), exit=said).state != "stalled"
    job.workload.end(job.now, hung_up=True)
    assert job.workload.end_state[:2] == end
