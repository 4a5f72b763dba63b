"""For test jobs that must act at an exact point of a window. The agent is real; they leave its requests."""

import json
import time

import torch

from stepwatch.agent import api
from stepwatch.agent.link import Link
from stepwatch.agent.wire import Request

# With no daemon the agent drops requests and results, which these jobs want to keep.
Link._forget = lambda self: None

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(64, 64).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.ones(8, 64, device=device)
windows = api._recorder.windows


def steps(count=1):
    for _ in range(count):
        model(batch).sum().backward()
        optimizer.step()


def ask(**options):
    windows.request = Request(**{"gap_seconds": 0, **options})


def open_window(step=steps, **options):
    ask(**options)
    while windows.open is None and not windows.results:
        step()


def result(step=steps):
    """Step until a window has closed. Gives its message, its record and its trace."""
    deadline = time.monotonic() + 60
    while not windows.results:
        assert time.monotonic() < deadline
        step()
    message, record, trace = windows.results.popleft()
    if trace is None:
        return message, None, None
    with trace:
        return message, record(), json.load(trace)


def count(trace, category):
    return sum(event.get("cat") == category for event in trace["traceEvents"])


steps(5)
