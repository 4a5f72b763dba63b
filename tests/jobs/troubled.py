"""A CPU training script whose trouble is named in a file beside it, which a test may change."""

import gc
import pathlib
import sys
import time

from quick import torch

trouble_file = pathlib.Path(__file__).with_suffix(".trouble")


def read_trouble():
    return trouble_file.read_text() if trouble_file.exists() else ""


class Rows(torch.utils.data.Dataset):
    batch = torch.randn(256, 512)

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if trouble == "input":
            time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0.06)  # the input line
        return self.batch


def tokenize():
    return sum(number * number for number in range(3_000_000))  # the busy line


model = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(6)])
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
trouble = read_trouble()
for step, batch in enumerate(torch.utils.data.DataLoader(Rows(), batch_size=None)):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    trouble = read_trouble()
    if trouble == "host_code":
        tokenize()
    elif trouble == "gc":
        gc.unfreeze()
        gc.collect()  # the gc line
    elif trouble == "checkpoint" and step % 5 == 0:
        torch.save([torch.zeros(2) for _ in range(3000)], "model.pt")  # the checkpoint line
    elif trouble == "stall":
        time.sleep(3600)  # the stalled line
    elif trouble == "end":
        break
