"""Windows that the agent recorded on a real GPU keep their verdict and their line."""

import pytest

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.diagnose.verdict import reach_verdict
from stepwatch.analysis.measure.costs import pace
from stepwatch.analysis.wall.join import Setting
from stepwatch.analysis.wall.ledger import step_shares
from stepwatch.analysis.wall.stacks import stack_from
from stepwatch.daemon.workloads.wall_clock import WallClock
from stepwatch.records.job import DeviceCounters, JobFacts
from stepwatch.records.wall import Sample
from tests.analysis.test_recordings import RECORDINGS
from tests.analysis.wall.test_join import LOOP, busy_for_ten_seconds


def live_verdict(analysis):
    """Of ten seconds of such steps, on a device that counts only its kernels as busy."""
    costs, clock = analysis.costs, WallClock(0)
    evidence = Evidence(JobFacts("cuda"), costs.baseline, costs=costs)
    shares = step_shares(analysis.ledger, evidence)
    activity = busy_for_ten_seconds(min(1, costs.compute_seconds / pace(costs.baseline)))
    samples = [Sample(second, 1, stack_from((LOOP,)), "native") for second in range(1, 11)]
    clock.add(10, [(0, 10, False)], samples, Setting("other", activity, trains=True), shares)
    clock.judge(shares, evidence, (), 10)
    return clock.verdict


@pytest.mark.parametrize(
    ("loop", "cause", "where"),
    [
        ("sync", "sync", "planted.py:84"),
        ("transfer", "transfer", "planted.py:78"),
        ("allocator", "allocator", "planted.py:98"),
        ("memory_bound", "memory_bound", "planted.py:103"),
        ("hidden_loader", "none", None),
    ],
)
def test_cause_and_line(loop, cause, where):
    analysis = analyze_file(RECORDINGS / "windows" / f"transformer-{loop}.pt.trace.json.gz")
    for verdict in (analysis, live_verdict(analysis)):
        assert verdict.cause == cause
        assert [finding.where for finding in verdict.findings] == [where] * bool(where)


def test_the_most_that_precision_could_gain_covers_what_bf16_gave():
    """The same model, recorded in fp32 and under autocast."""
    fp32, bf16 = (
        analyze_file(RECORDINGS / f"{name}.kernels.pt.trace.json.gz") for name in ("fp32", "healthy")
    )
    real, [finding] = fp32.kernel_seconds / bf16.kernel_seconds, fp32.findings
    assert real < finding.max_speedup < 1.25 * real
    assert finding.predicted_speedup == pytest.approx(real, rel=0.3)


def test_the_most_that_precision_could_gain_covers_it_by_the_counters_alone_too():
    """Without a window, nothing says how much of the rest is attention, which gains as much."""
    counters = DeviceCounters(utilization=1.0, fp32_active=0.7, tensor_active=0.03)
    [finding] = reach_verdict({"useful": 1.0}, Evidence(JobFacts("cuda"), counters=counters), []).findings
    assert (finding.cause, finding.max_speedup) == ("precision", pytest.approx(16))
