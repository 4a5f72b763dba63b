"""A job is simulated step by step, with windows of a known cost, and planned as the daemon plans it."""

from itertools import pairwise

import pytest

from stepwatch.daemon.messages import WindowClosed
from stepwatch.daemon.settings import load
from stepwatch.daemon.windows.planner import Planner

SETTINGS = load({}, {})


def simulate(step_seconds, unit_cost, *, hours=24, always_on=0.0002, slow_every=None, distributed=False):
    planner, windows, step = Planner("train", distributed=distributed), [], 8
    spare = SETTINGS.overhead_budget - always_on
    while (elapsed := step * step_seconds) < hours * 3600:
        planner.triggered |= slow_every is not None and step % slow_every == 0
        credit = spare * elapsed - planner.budgeted_seconds
        request = planner.plan(SETTINGS, step_seconds, on_cpu=False, spare_ratio=spare, credit=credit)
        if request and (step - request.offset) % request.every == 0 and step >= request.not_before:
            cost = request.units * unit_cost * (3 if request.operators else 1)
            window = WindowClosed(
                request.reason,
                step,
                "ok",
                operators=request.operators,
                units=request.units,
                pace_seconds=step_seconds,
                start_seconds=0.017,
                stop_seconds=cost,
            )
            planner.closed(window)
            planner.job_changed()  # the costliest case, since a steady job gets ever fewer
            windows.append(window)
        step += 1
    return windows, always_on + planner.budgeted_seconds / elapsed


@pytest.mark.parametrize(("step_seconds", "unit_cost"), [(1, 0.02), (1, 0.6), (30, 0.1), (30, 5)])
@pytest.mark.parametrize("slow_every", [None, 100])
def test_the_total_stays_under_the_budget(step_seconds, unit_cost, slow_every):
    windows, overhead = simulate(step_seconds, unit_cost, hours=12, slow_every=slow_every)
    assert overhead <= SETTINGS.overhead_budget * 1.02
    assert len(windows) > 1
    assert ("triggered" in {window.reason for window in windows}) == (slow_every is not None)


def test_cheap_windows_keep_to_the_interval_and_every_fourth_has_operators():
    (first, *scheduled), _ = simulate(0.5, 0.02, hours=4)
    assert (first.reason, first.first_step) == ("first", 8)
    assert {later.first_step - earlier.first_step for earlier, later in pairwise(scheduled)} == {1024}
    assert 0.2 < sum(window.operators for window in scheduled) / len(scheduled) < 0.3


def test_no_window_but_the_first_when_the_timers_use_up_the_budget():
    assert [window.reason for window in simulate(1, 0.02, hours=1, always_on=0.002)[0]] == ["first"]


def test_daemons_that_trigger_at_any_time_have_only_four_steps_in_a_period_to_choose():
    steps = {
        window.first_step
        for node in range(16)
        for window in simulate(1, 0.001, hours=1, slow_every=1500 + 37 * node, distributed=True)[0]
        if window.reason == "triggered"
    }
    assert len(steps) > 1
    assert len({step % 128 for step in steps}) == 1
