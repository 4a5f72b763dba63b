"""Its output holds all that Stepwatch must leave as it is. Inside a window it acts as a file says."""

import os
import signal
import sys

from quick import torch


def handlers():
    """An open window borrows SIGURG."""
    return [str(signal.getsignal(number)) for number in sorted(signal.valid_signals() - {signal.SIGURG})]


def fail():
    raise RuntimeError("CUDA error")


ACTIONS = {"kill": os.kill, "die": signal.raise_signal, "fail": fail, "exit": sys.exit}
if reporter := sys.modules.get("stepwatch.agent.reporter"):
    reporter.RECONNECT_SECONDS = 0.01
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
steps = 0
while steps < int(sys.argv[1]) and not os.path.exists("stop"):
    model(torch.randn(256, 256)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    steps += 1
    if torch.autograd._profiler_enabled() and os.path.exists("inside"):
        with open("inside") as file:
            action, *numbers = file.read().split()
        os.remove("inside")
        ACTIONS[action](*map(int, numbers))
print(steps, model[0].weight.sum().item().hex(), handlers(), flush=True)
model(torch.ones(256)).backward()
