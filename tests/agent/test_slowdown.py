"""What a window is charged for the steps that it slowed."""

import math
from itertools import accumulate

import pytest

from stepwatch.agent.windows.slowdown import slowdown_ns

MS = 1_000_000
# The units' lengths, the work left on the device and the cost, in milliseconds. A usual unit takes 100.
WINDOWS = {
    "slowed a little": ([130, 120, 120], 0, 70),
    "slowed five times": ([500, 500, 500], 0, 1200),
    "one slowed unit": ([250], 0, 150),
    "faster than usual": ([90, 90, 90], 0, 0),
    "a host that runs ahead": ([10, 10, 10], 300, 30),
    "a stall among the units": ([120, 1900, 120], 0, 60),
    "a stall in the only unit": ([1900], 0, 0),
    "a stall after a host that ran ahead": ([10, 1900], 100, 10),
}


@pytest.mark.parametrize(("lengths", "queued", "cost"), WINDOWS.values(), ids=WINDOWS)
def test_a_window_costs_what_its_steady_units_took_beyond_the_usual(lengths, queued, cost):
    marks = [mark * MS for mark in accumulate(lengths, initial=7)]
    assert slowdown_ns(marks, 100 * MS, queued_ns=queued * MS) == cost * MS


def test_with_no_usual_unit_no_slowdown_is_known():
    assert slowdown_ns([0, 100 * MS, 200 * MS], math.inf, queued_ns=0) == 0
