from quick import torch

import stepwatch

model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters())
while True:
    with stepwatch.section("forward"), torch.profiler.record_function("encoder"):
        loss = model(torch.ones(512, 256)).mean()
    loss.backward()
    optimizer.step()
