"""A rank of a DDP job. Rank 2 has the trouble that a file names."""

import pathlib
import time

from quick import torch

dist = torch.distributed
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
trouble = pathlib.Path(__file__).with_name("trouble")


def augment():
    time.sleep(0.15)  # the slow line


while True:
    time.sleep(0.02)
    if rank == 2 and trouble.read_text() == "slow":
        augment()
    elif rank == 2 and trouble.read_text() == "hang":
        time.sleep(3600)  # the hanging line
    model(torch.ones(8, 64)).sum().backward()  # the waiting line
    optimizer.step()
