"""The estimate of a window's memory, on a clock and a heap that the test moves."""

from types import SimpleNamespace

import pytest

from stepwatch.agent.windows import growth
from stepwatch.agent.windows.window import WATCH_SECONDS
from stepwatch.protocol import Request


@pytest.fixture
def estimate_after(monkeypatch):
    process = SimpleNamespace(now=0.0, heap=0)
    monkeypatch.setattr(growth, "time", SimpleNamespace(perf_counter=lambda: process.now))
    monkeypatch.setattr(growth, "resident_bytes", lambda: 0)
    monkeypatch.setattr(growth, "_heap_bytes", lambda: process.heap)
    estimate = growth.Growth()

    def after(grown):
        process.now, process.heap = process.now + WATCH_SECONDS, process.heap + int(grown)
        estimate.measure()
        return estimate.bytes

    return after


def test_it_keeps_up_with_the_fastest_recording_that_was_measured(estimate_after):
    estimates = [estimate_after(640e6 * WATCH_SECONDS) for _ in range(5)]
    assert estimates[-1] == pytest.approx(32e6)


def test_one_large_allocation_of_the_job_fills_no_window(estimate_after):
    assert estimate_after(1 << 30) < Request().max_event_bytes / 4
    assert estimate_after(-(1 << 30)) == 0
