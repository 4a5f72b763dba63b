"""Windows that the agent recorded on a real GPU keep their verdict and their line."""

import pytest

from stepwatch.analysis.analyze import analyze_file
from tests.analysis.test_recordings import RECORDINGS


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
    assert analysis.cause == cause
    assert [finding.where for finding in analysis.findings] == [where] * bool(where)


def test_the_most_that_precision_could_gain_covers_what_bf16_gave():
    """The same model, recorded in fp32 and under autocast."""
    fp32, bf16 = (
        analyze_file(RECORDINGS / f"{name}.kernels.pt.trace.json.gz") for name in ("fp32", "healthy")
    )
    assert fp32.findings[0].max_speedup == pytest.approx(fp32.kernel_seconds / bf16.kernel_seconds, rel=0.3)
