"""The short way of counting like steps gives what the careful way gives."""

import json
import weakref
from pathlib import Path

import torch

from tests.support.in_job import in_job

JOB = Path(__file__).parent / "jobs" / "mixed_steps.py"


def test_totals_are_the_same_with_and_without_routines(node):
    jobs = [node.train(JOB, way, name=way) for way in ("careful", "routine")]
    (careful, none), (quick, in_routines) = (json.loads(job.finish().splitlines()[-1]) for job in jobs)
    assert quick == careful
    assert none == 0 and in_routines > careful["steps"] / 2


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
