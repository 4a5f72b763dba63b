"""A loop for the Ascend doubles. A window stays open for as long as the file `hold` exists."""

import ctypes
import importlib
import os
import signal
import sys
import time

import stepwatch


def train(steps):
    for _ in range(steps):
        for _ in range(12):
            cann.runKernel(b"MatMulV3", 300)
        time.sleep(0.1)  # host line
        stepwatch.step()
        while os.path.exists("hold") and os.path.exists("ascend/profiling"):
            time.sleep(0.01)


def profile_itself(profiler):
    os.mkdir("own")
    own = profiler.profile(on_trace_ready=profiler.tensorboard_trace_handler("own", analyse_flag=False))
    while not (os.path.exists("own-profile") and os.path.exists("ascend/profiling")):
        train(1)
    own.start()
    train(2)
    own.stop()
    print("own profile:", os.listdir("own"), flush=True)


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
if "torch" in sys.argv:
    importlib.import_module("torch")
    cann = importlib.import_module("torch_npu").cann
    profile_itself(importlib.import_module("torch_npu.profiler"))
else:
    cann = ctypes.CDLL("libascendcl.so")
    cann.aclrtSetDevice(2)
train(10**6)
