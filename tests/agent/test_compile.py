import json
import sys
from pathlib import Path

JOB = Path(__file__).parent / "jobs" / "compiled.py"


def test_compiled_code_is_the_same_and_its_steps_are_counted(node):
    jobs = node.start([sys.executable, JOB]), node.train(JOB)
    (alone, _), (watched, counts) = (json.loads(job.finish().splitlines()[-1]) for job in jobs)

    assert all(case["graphs"] for case in alone.values())
    assert watched == alone
    assert [steps for steps, _ in counts.values()] == [10, 20, 30, 40, 50, 60]
    compile_seconds = [seconds for _, seconds in counts.values()]
    assert compile_seconds == sorted(set(compile_seconds))
    assert compile_seconds[0] > 0
