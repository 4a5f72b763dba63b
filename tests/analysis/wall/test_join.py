"""What a stack sample says of an idle device."""

import pytest

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.wall.activity import Activity
from stepwatch.analysis.wall.join import Setting, join
from stepwatch.analysis.wall.ledger import resolve
from stepwatch.analysis.wall.stacks import stack_from
from stepwatch.analysis.wall.verdict import judge_wall
from stepwatch.records.analysis import Verdict
from stepwatch.records.devices import Device
from stepwatch.records.job import Frame, JobFacts
from stepwatch.records.wall import Sample

LOOP = Frame("train.py", 9, "main", "user")
BACKWARD = (
    Frame("torch/autograd/graph.py", 1, "_engine_run_backward", "torch"),
    Frame("torch/autograd/__init__.py", 1, "backward", "torch"),
    LOOP,
)


def first_finding(frames, doing):
    activity = Activity()
    for second in range(11):
        activity.add(Device("GPU-1", "gpu", "nvidia", "H100", 0, utilization=0.3), second)
    samples = [Sample(tenth / 10, 0.1, stack_from(frames), doing) for tenth in range(1, 100)]
    book = join((0, 10), [], samples, Setting("other", activity, trains=True))
    finding = judge_wall(resolve(book), {}, Evidence(JobFacts("cuda")), Verdict(), ()).findings[0]
    return finding.cause, finding.fix, finding.where


@pytest.mark.parametrize("doing", ["waiting", "native"])
def test_a_backward_pass_launches_kernels_even_while_its_caller_sleeps(doing):
    assert first_finding(BACKWARD, doing) == ("launch", None, "train.py:9")


def test_a_sleep_elsewhere_is_a_blocking_call():
    assert first_finding((LOOP,), "waiting") == ("host_code", "blocking_call", "train.py:9")
