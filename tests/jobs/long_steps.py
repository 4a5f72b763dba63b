import time

from quick import torch

model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters())
while True:
    for _ in range(30):
        time.sleep(0.02)
        model(torch.ones(8, 64)).sum().backward()
    optimizer.step()
