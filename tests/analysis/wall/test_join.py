"""What a stack sample says of an idle device."""

import pytest

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.wall.activity import Activity
from stepwatch.analysis.wall.join import Setting, join
from stepwatch.analysis.wall.ledger import resolve, rest_seconds, shares_of
from stepwatch.analysis.wall.stacks import stack_from
from stepwatch.analysis.wall.verdict import judge_wall
from stepwatch.records.analysis import Verdict
from stepwatch.records.devices import Device
from stepwatch.records.job import Frame, JobFacts
from stepwatch.records.wall import Place, Sample, Side

LOOP = Frame("train.py", 9, "main", "user")
BACKWARD = (
    Frame("torch/autograd/graph.py", 1, "_engine_run_backward", "torch"),
    Frame("torch/autograd/__init__.py", 1, "backward", "torch"),
    LOOP,
)


def busy_for_ten_seconds(utilization):
    activity = Activity()
    for second in range(11):
        activity.add(Device("GPU-1", "gpu", "nvidia", "H100", 0, utilization=utilization), second)
    return activity


def first_finding(frames, doing):
    samples = [Sample(tenth / 10, 0.1, stack_from(frames), doing) for tenth in range(1, 100)]
    book = join((0, 10), [], samples, Setting("other", busy_for_ten_seconds(0.3), trains=True))
    finding = judge_wall(resolve(book), {}, Evidence(JobFacts("cuda")), Verdict(), ()).findings[0]
    return finding.cause, finding.fix, finding.where


@pytest.mark.parametrize("doing", ["waiting", "native"])
def test_a_backward_pass_launches_kernels_even_while_its_caller_sleeps(doing):
    assert first_finding(BACKWARD, doing) == ("launch", None, "train.py:9")


def test_a_sleep_elsewhere_is_a_blocking_call():
    assert first_finding((LOOP,), "waiting") == ("host_code", "blocking_call", "train.py:9")


def steady_shares(by_window, utilization):
    samples = [Sample(tenth / 10, 0.1, stack_from((LOOP,)), "native") for tenth in range(1, 100)]
    book = join((0, 10), [(0, 10, False)], samples, Setting("other", busy_for_ten_seconds(utilization)))
    book.by_steps = {Place("training", part): 10 * share for part, share in by_window.items()}
    return {part: share for part, share in shares_of(resolve(book)).items() if share > 1e-6}


@pytest.mark.parametrize("utilization", [0.48, 0.64, 1.0])
def test_a_copy_keeps_its_share_however_much_of_it_the_device_counts_as_busy(utilization):
    by_window = {"useful": 0.48, "transfer": 0.52}
    assert steady_shares(by_window, utilization) == pytest.approx(by_window)


def test_a_stall_that_the_window_missed_is_taken_from_its_kernels_and_its_copies():
    shares = steady_shares({"useful": 0.8, "transfer": 0.2}, utilization=0.4)
    assert shares == pytest.approx({"useful": 0.4, "transfer": 0.1, "host_code": 0.5})


def test_a_part_of_one_sample_at_a_spans_edge_does_not_leave_a_gap_unknown():
    place = Place("other", "host_code", stack_from((LOOP,)))
    side, usual = (
        Side(seconds, estimated=seconds, samples=samples, idle_at={place: 0.8 * seconds})
        for seconds, samples in ((1, 0.8), (10, 5))
    )
    assert rest_seconds(side, usual, {}) == {place: 1}
