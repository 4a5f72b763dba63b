"""Starts `tests/jobs/on_npu.py`."""

from tests.support.hardware.ascend_double import processes


def start_job(node, daemon, double, chips, *, torch=False, **variables):
    job = node.train("on_npu", *["torch"] * torch, env=double.job_env(torch_npu=torch, **variables))
    for place, chip in enumerate(chips):
        double.set(chip, **processes({job.pid: 1 << 30 - place}))
    job.wait_for(lambda: daemon.workload().get("state") == "training", "steps")
    return job
