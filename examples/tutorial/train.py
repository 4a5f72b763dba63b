"""The tutorial's job. It trains until it is stopped."""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class SlowDisk(Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        time.sleep(0.002)
        return torch.randn(1024)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workers", type=int, default=0)
device = "cuda" if torch.cuda.is_available() else "cpu"
width = 16384 if device == "cuda" else 1024
layers = [nn.Linear(1024, width), *(nn.Linear(width, width) for _ in range(6))]
model = nn.Sequential(*layers).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
loader = DataLoader(SlowDisk(), batch_size=32, num_workers=parser.parse_args().workers)

for batch in loader:
    model(batch.to(device)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
