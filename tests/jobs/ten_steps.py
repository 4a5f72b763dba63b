"""`late` starts the agent after the optimiser was made. `plain` imports torch as any job does."""

import importlib
import sys

torch = importlib.import_module("torch") if "plain" in sys.argv else importlib.import_module("quick").torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)
if "late" in sys.argv:
    importlib.import_module("stepwatch").start()
for _ in range(10):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    scheduler.step()
