"""These jobs know nothing of Stepwatch. Each trains until a file tells it to stop, then prints its steps."""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH = 1024 if DEVICE == "cuda" else 32


def should_stop():
    return os.path.exists(f"stop-{os.environ['STEPWATCH_NAME']}")


def network():
    return torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)])


def loader():
    return torch.utils.data.DataLoader(torch.randn(4096, WIDTH), batch_size=64, shuffle=True)


def batches():
    while True:
        for batch in loader():
            yield batch.to(DEVICE)


def report(steps):
    print(f"\nown count: {steps}", flush=True)
