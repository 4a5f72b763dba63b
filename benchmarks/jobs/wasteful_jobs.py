"""The jobs of `lost_time.py`: `python -m benchmarks.jobs.wasteful_jobs JOB`. Each runs until it is ended.

A job touches no device until the file `JOB.go` appears. It prints the start and the end of each stall.
"""

import contextlib
import json
import os
import sys
import time

import numpy as np

JOB = sys.argv[1]
if "jax" in JOB:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    ON_GPU = os.path.exists("/dev/nvidiactl")
else:
    import torch
    import torch._dynamo  # an optimiser would import it later, which takes seconds
    from torch import nn
    from torch.utils.data import DataLoader


def now():
    if "jax" not in JOB and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.monotonic()


@contextlib.contextmanager
def stall():
    began = now()
    yield
    print("stall", began, time.monotonic(), flush=True)


def for_seconds(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield


def transformer(trains=True):
    from benchmarks.jobs.loops import Loop

    return Loop("GPU-bound", trains)


def forward(loop):
    with torch.no_grad(), torch.autocast(loop.batch.device.type, torch.bfloat16):
        return loop.model(loop.batch)


class Images:
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self.seconds)  # guilty in batch_inference slow_loader
        return torch.zeros(8)


def rare_stall():
    loop = transformer()
    while True:
        for _ in range(25):
            loop.step()
        with stall():
            time.sleep(1.1)  # guilty in rare_stall


def slow_validation():
    loop = transformer()
    while True:
        for _ in range(20):
            loop.step()
        loop.model.eval()
        for _ in range(8):
            scores = forward(loop)[0, :, 0].tolist()
        with stall():
            for _ in for_seconds(1.3):
                sum(a > b for a in scores for b in scores[:64])  # guilty in slow_validation
        loop.model.train()


def slow_start():
    loop = transformer()
    print("standing since", now(), flush=True)
    time.sleep(600)  # guilty in slow_start
    loop.step()


def rollouts():
    loop = transformer()
    policy, state = nn.Linear(64, 64).to(loop.batch.device), np.ones((64, 64), "f4")
    while True:
        for _ in for_seconds(2):
            with torch.no_grad():
                policy(torch.from_numpy(state).to(loop.batch.device)).cpu()
            with stall():
                [np.linalg.norm(row) for row in state for _ in range(100)]  # guilty in rollouts
        for _ in range(12):
            loop.step()


def generation():
    loop = transformer(trains=False)
    while True:
        tokens = [forward(loop)[0, -1].argmax().item() for _ in range(70)]
        with stall():
            for _ in for_seconds(1.2):
                json.loads(json.dumps([{"token": token} for token in tokens * 50]))  # guilty in generation


def batch_inference():
    from benchmarks.jobs.loops import DEVICE

    width = 8192 if torch.cuda.is_available() else 256
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(4))).to(DEVICE).eval()
    rows, batches = torch.ones(width, width, device=DEVICE), iter(DataLoader(Images(0.004), 32))
    with torch.inference_mode():
        while True:
            with stall():
                next(batches)
            model(rows).sum().item()


def slow_loader():
    loop, batches = transformer(), iter(DataLoader(Images(0.01), 32, num_workers=2))
    while True:
        with stall():
            next(batches)  # guilty in slow_loader
        loop.step()


def checkpoints():
    loop = transformer()
    while True:
        for _ in range(25):
            loop.step()
        state = loop.model.state_dict(), loop.optimizer.state_dict()
        with stall():
            torch.save(state, os.devnull)  # guilty in checkpoints


def jax_steps():
    width = 8192 if ON_GPU else 512
    rows = weights = jax.numpy.full((width, width), 1e-4, "bfloat16")

    def loss(weights):
        values = rows
        for _ in range(6):
            values = jax.numpy.tanh(values @ weights)
        return values.astype("float32").mean()

    step = jax.jit(lambda weights: weights - 1e-3 * jax.grad(loss)(weights))
    while True:
        yield (weights := step(weights))


def jax_metrics():
    steps = jax_steps()
    while True:
        [next(steps) for _ in range(50)][-1].block_until_ready()
        with stall():
            time.sleep(1.2)  # guilty in jax_metrics


def healthy_jax():
    for number, weights in enumerate(jax_steps()):
        if number % 20 == 0:
            weights.block_until_ready()


def healthy_transformer():
    loop = transformer()
    while True:
        loop.step()


def healthy_with_hidden_host_work():
    loop = transformer()
    for _ in DataLoader(Images(0.001), 32, num_workers=2):
        loop.step()
        time.sleep(0.025)


def healthy_inference():
    loop = transformer(trains=False)
    while True:
        forward(loop)


while not os.path.exists(f"{JOB}.go"):
    time.sleep(0.05)
globals()[JOB]()
