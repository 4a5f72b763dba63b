"""Training loops for the Ascend doubles. A window stays open for as long as the file `hold` exists."""

from tests.support.ascend_double import processes

_LOOP = """
def train(steps):
    for _ in range(steps):
        for _ in range(12):
            cann.runKernel(b"MatMulV3", 300)
        time.sleep(0.1)  # host line
        stepwatch.step()
        while os.path.exists("hold") and os.path.exists("ascend/profiling"):
            time.sleep(0.01)
"""
WITHOUT_TORCH = f"""
import ctypes, os, time, stepwatch
cann = ctypes.CDLL("libascendcl.so")
cann.aclrtSetDevice(2)
{_LOOP}
train(10**6)
"""
WITH_TORCH = f"""
import os, time, stepwatch, torch, torch_npu
from torch_npu import cann, profiler
{_LOOP}
os.mkdir("own")
own = profiler.profile(on_trace_ready=profiler.tensorboard_trace_handler("own", analyse_flag=False))
while not (os.path.exists("own-profile") and os.path.exists("ascend/profiling")):
    train(1)
own.start()
train(2)
own.stop()
print("own profile:", os.listdir("own"), flush=True)
train(10**6)
"""


def start_job(node, daemon, double, chips, source=WITHOUT_TORCH, **variables):
    job = node.train(source, env=double.job_env(torch_npu=source is WITH_TORCH, **variables))
    for place, chip in enumerate(chips):
        double.set(chip, **processes({job.pid: 1 << 30 - place}))
    job.wait_for(lambda: daemon.workload().get("state") == "training", "steps")
    return job
