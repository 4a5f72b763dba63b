import time

import torch

import stepwatch

stepwatch.start()
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
while True:
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    time.sleep(0.005)
