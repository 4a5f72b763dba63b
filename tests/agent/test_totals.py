"""What the recorder and the timers add up."""

import json
import weakref
from pathlib import Path

import torch

from tests.support.in_job import in_job

JOB = Path(__file__).parent / "jobs" / "mixed_steps.py"


def test_the_totals_of_an_irregular_loop_are_those_that_it_counts_itself(node):
    counted, expected = json.loads(node.train(JOB).finish().splitlines()[-1])
    assert counted == expected and counted["steps"] > 1000


@in_job
def test_a_window_opens_at_its_very_step_and_the_hooks_hold_nothing_alive(loop):
    for offset in (0, 1, 37):
        loop.steps(30)
        now = loop.report()["steps"]
        first_step = loop.window(every=64, offset=offset, not_before=now + 100)[0]["first_step"]
        assert first_step % 64 == offset and 100 <= first_step - now < 164

    batches = iter(torch.utils.data.DataLoader([0] * 99))
    for _ in range(50):
        next(batches), loop.steps()
    reference = weakref.ref(batches)
    del batches
    assert reference() is None
