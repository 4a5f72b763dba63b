"""Windows that the agent recorded on a real GPU keep their verdict and their line."""

from pathlib import Path

import pytest

from stepwatch.analysis.analyze import analyze_file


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
    analysis = analyze_file(
        Path(__file__).parent / "recordings/windows" / f"transformer-{loop}.pt.trace.json.gz"
    )
    assert analysis.cause == cause
    assert [finding.where for finding in analysis.findings] == [where] * bool(where)
