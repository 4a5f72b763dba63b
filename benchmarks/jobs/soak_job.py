"""The job of `soak.py`. It trains until the file `stop` appears."""

import os
import time

import torch
import torch.distributed as dist

gpu = torch.cuda.is_available()
device = "cuda" if gpu else "cpu"
dist.init_process_group("nccl" if gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
rows = torch.ones(1, 512, 64).expand(10**8, -1, -1)
torch.multiprocessing.set_start_method("fork", force=True)
for batch in torch.utils.data.DataLoader(rows, None, num_workers=1, pin_memory=gpu):
    model(batch.to(device, non_blocking=True)).mean().backward()
    optimizer.step()
    time.sleep(0.002)  # leaves the device to the other job
    if os.path.exists("stop"):
        break
dist.destroy_process_group()
