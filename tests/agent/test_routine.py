"""The short way of counting like steps gives what the careful way gives."""

import json
from pathlib import Path

from tests.support.scripts import passes

JOB = Path(__file__).parent / "jobs" / "mixed_steps.py"


def test_totals_are_the_same_with_and_without_routines(node):
    jobs = [node.train(JOB, way, name=way) for way in ("careful", "routine")]
    (careful, none), (quick, in_routines) = (json.loads(job.finish().splitlines()[-1]) for job in jobs)
    assert quick == careful
    assert none == 0 and in_routines > careful["steps"] / 2


def test_a_routine_ends_for_the_very_step_of_a_window_and_holds_nothing_alive(node):
    passes(
        node,
        """
        import weakref
        recorder = api._recorder
        for offset in (0, 1, 37):
            steps(30)
            now, before = recorder.timers.steps, recorder.routine.steps
            ask(every=64, offset=offset, not_before=now + 100)
            first_step = result()[0]["first_step"]
            assert first_step % 64 == offset and 100 <= first_step - now < 164
            assert recorder.routine.steps > before

        before, costs = recorder.routine.backwards, []
        for number in range(100):
            model(batch).sum().backward()
            costs.append(recorder.hook_seconds)
            if number % 25 == 0:
                gc.collect(0)
        assert recorder.routine.backwards - before > 80, "it did not resume inside a long step"
        steps()
        assert costs == sorted(set(costs)) and recorder.hook_seconds > costs[-1]

        batches = iter(torch.utils.data.DataLoader([0] * 99))
        for _ in range(50):
            next(batches), steps()
        assert recorder.routine.fetches
        reference = weakref.ref(batches)
        del batches
        assert reference() is None
        """,
    )
