"""Planted causes on a real GPU, one loop at a time. `KEEP_WINDOWS=FOLDER` keeps the traces and verdicts."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.processes import line_of, new_node

JOB = Path(__file__).parent / "jobs" / "planted.py"
WITH_A_LINE = ("input", "host_code", "sync", "transfer", "allocator", "gc", "checkpoint", "compile")
CAUSES = (*WITH_A_LINE, "launch", "precision", "memory_bound")
PLANTED = [f"{family} {cause}" for family in ("transformer", "resnet") for cause in CAUSES]
HEALTHY = [f"transformer {kind}" for kind in ("healthy", "compiled", "hidden_loader", "logged")]
HEALTHY += ["resnet healthy", "vit healthy"]
# Each loop, and the same with the finding's advice followed and no other change.
FIXES = {
    "transformer input": "transformer input_fixed",
    "transformer transfer": "transformer transfer_fixed",
    "transformer precision": "transformer healthy",
    "resnet gc": "resnet logged",
    "transformer gc": "transformer logged",
}
STEADY_SECONDS = 3
pytestmark = pytest.mark.timeout(900)


class Verdicts(dict):
    """Runs each loop when a test first asks for it."""

    def __init__(self, daemon, job, pipe):
        self._daemon, self._job, self._pipe = daemon, job, pipe

    def __missing__(self, loop):
        print(loop, file=self._pipe, flush=True)
        self[loop] = settled_verdict(self._daemon, self._job, loop.replace(" ", "-"))
        print(describe(loop, self[loop]), flush=True)
        return self[loop]


@pytest.fixture(scope="module")
def verdicts():
    with new_node() as node:
        daemon = node.serve(
            sample_interval="200ms", window_interval="2s", overhead_budget=None, verdict_span="3s"
        )
        os.mkfifo(node.folder / "loops")
        job = node.train(JOB, "loops", env={"PYTORCH_NVML_BASED_CUDA_CHECK": 1})  # safe to fork
        with (node.folder / "loops").open("w") as pipe:
            yield (found := Verdicts(daemon, job, pipe))
        if kept := os.environ.get("KEEP_WINDOWS"):
            shutil.copytree(node.state_dir / "traces", kept, dirs_exist_ok=True)
            Path(kept, "verdicts.json").write_text(json.dumps(found))


def settled_verdict(daemon, job, name):
    def ready():
        assert "Traceback" not in job.output, job.output
        workload = daemon.workload(name)
        steady = (
            workload.get("step_seconds") and workload["steps"] * workload["step_seconds"] > STEADY_SECONDS
        )
        return steady and workload["windows"] and workload["ledger"] and workload

    # Three steps later, the verdict has taken the window in.
    steps = job.wait_for(ready, name)["steps"] + 3
    return job.wait_for(lambda: (workload := ready()) and workload["steps"] > steps and workload, name)


def describe(loop, workload):
    findings = ", ".join(f"{f['cause']} {f['lost_ratio']:.0%} at {f['where']}" for f in workload["findings"])
    return f"{loop:28}{workload['step_seconds'] * 1e3:6.0f} ms  {workload['cause']:13}{findings}"


def test_nine_in_ten_causes_are_right(verdicts):
    wrong = [loop for loop in PLANTED if verdicts[loop]["cause"] != loop.split()[1]]
    print(f"\ncauses: {len(PLANTED) - len(wrong)} of {len(PLANTED)}; wrong: {wrong}")
    assert len(wrong) <= 0.1 * len(PLANTED)


def test_nine_in_ten_lines_are_right(verdicts):
    def blamed(loop):
        return next((finding["where"] for finding in verdicts[loop]["findings"]), None)

    loops = [loop for loop in PLANTED if loop.split()[1] in WITH_A_LINE]
    wrong = [loop for loop in loops if blamed(loop) != line_of(JOB, f"  # {loop.split()[1]}")]
    print(f"\nlines: {len(loops) - len(wrong)} of {len(loops)}; wrong: {wrong}")
    assert len(wrong) <= 0.1 * len(loops)


@pytest.mark.parametrize("loop", HEALTHY)
def test_a_healthy_loop_has_no_finding(verdicts, loop):
    assert (verdicts[loop]["cause"], verdicts[loop]["findings"]) == ("none", [])


@pytest.mark.parametrize("loop", FIXES)
def test_the_advice_helps_and_its_gain_is_near_or_under_the_prediction(verdicts, loop):
    finding = verdicts[loop]["findings"][0]
    real = verdicts[loop]["step_seconds"] / verdicts[FIXES[loop]]["step_seconds"]
    print(f"\n{loop}: predicted at most {finding['max_speedup']:.2f}, real {real:.2f}. {finding['advice']}")
    assert 1.1 < real < 1.2 * finding["max_speedup"]
