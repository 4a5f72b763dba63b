"""Trains with random irregularities, on a clock that only this script turns. Prints both counts."""

import atexit
import gc
import json
import random
import threading
import time
import traceback
from collections import Counter

now = [1]
time.perf_counter_ns = lambda: now[0]

gc.disable()

import torch._dynamo  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

import stepwatch  # noqa: E402
from stepwatch.agent import api  # noqa: E402

agent = api.current_agent()
gc.freeze()
atexit.register(gc.unfreeze)  # or Triton reports leaks
dice, truth = random.Random(0), Counter()


def spend(milliseconds):
    now[0] += milliseconds * 10**6


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 203

    def __getitem__(self, index):
        spend(1)
        truth["samples"] += 1
        if dice.random() < 0.005:
            gc.collect()
        if dice.random() < 0.005:
            next(iter(DataLoader([0])))
        return torch.ones(8), 0


model = torch.nn.Linear(8, 1)
first, second = (torch.optim.SGD([parameter], lr=0) for parameter in model.parameters())
scaler = torch.amp.GradScaler("cpu")
loader = DataLoader(Rows(), batch_size=4)


def unusual(kind):
    if kind == 0:
        torch.save(model.state_dict(), "model.pt")
    elif kind == 1:
        weight = model.weight
        torch.autograd.grad(weight.sum(), weight)
    elif kind == 2:
        thread = threading.Thread(target=lambda: list(DataLoader([0])))
        thread.start()
        thread.join()
    elif kind == 3:
        model.eval()
    elif kind == 4:
        agent._cell_ended()
    elif kind == 5:
        try:
            model.weight.backward()
        except RuntimeError:
            assert "stepwatch" not in traceback.format_exc()


for epoch in range(40):
    for batch, _ in loader:
        with stepwatch.section("forward"):
            spend(milliseconds := dice.choice((1, 5, 20)))
            truth["forward_ms"] += milliseconds
            loss = scaler.scale(model(batch).sum())
        unusual(dice.randrange(400))
        loss.backward()
        truth["micro_batches"] += 1
        if dice.random() < (0.8 if epoch % 4 else 0.1):
            scaler.step(first)
            second.step()
            scaler.update()
            truth["steps"] += 1
            at_last_step = truth.copy()

report = agent.report()
counted = {name: report[name] for name in ("steps", "micro_batches", "samples")}
counted["input_ms"] = round(1000 * report["timer_seconds"]["input"])
counted["forward_ms"] = round(1000 * report["sections"]["forward"][0])
expected = {**at_last_step, "input_ms": at_last_step["samples"], "forward_ms": truth["forward_ms"]}
print(json.dumps([counted, expected]))
