import torch
from common import DEVICE, batches, network, report, should_stop

model = network().to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters())
for step, batch in enumerate(batches(), 1):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if should_stop():
        report(step)
        break
