"""When a run's ranks are compared."""

from types import SimpleNamespace

import pytest

from stepwatch.daemon.workloads.peers import SLOWEST_ANALYSIS_SECONDS, _awaits_windows


def rank(*step_seconds):
    return SimpleNamespace(
        epoch=0,
        diagnosis=SimpleNamespace(analyses=[SimpleNamespace(step_seconds=each) for each in step_seconds]),
        windows=SimpleNamespace(latest=[SimpleNamespace(closed_at=100) for _ in step_seconds]),
    )


@pytest.mark.parametrize("ranks", [(rank(0.1), rank()), (rank(0.1, 0.3), rank(0.1))])
def test_a_window_that_is_on_its_way_is_awaited_but_not_for_ever(ranks):
    assert _awaits_windows(ranks, 101)
    assert not _awaits_windows(ranks, 101 + SLOWEST_ANALYSIS_SECONDS)


def test_ranks_whose_windows_are_in_are_compared_at_once():
    assert not _awaits_windows((rank(0.1), rank(0.11)), 101)
