"""Trains with one part or another compiled. Prints what dynamo did, the weights, and the agent's counts."""

import hashlib
import json
import sys
import warnings

import torch
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader


def compiled(function, **options):
    return torch.compile(function, backend="aot_eager", **options)


def model_alone(model, optimizer, loader):
    model = compiled(model, fullgraph=True)
    for batch in loader:
        model(batch).sum().backward()
        optimizer.step()


def optimizer_method(model, optimizer, loader):
    step = compiled(optimizer.step)
    for batch in loader:
        model(batch).sum().backward()
        step()


def optimizer_in_a_function(model, optimizer, loader):
    step = compiled(lambda: optimizer.step())
    for batch in loader:
        model(batch).sum().backward()
        step()


def whole_step(model, optimizer, loader):
    @compiled
    def step(batch):
        model(batch).sum().backward()
        optimizer.step()

    for batch in loader:
        step(batch)


def whole_loop(model, optimizer, loader):
    @compiled
    def epoch():
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()

    epoch()


def optimizer_with_no_break(model, _optimizer, loader):
    class Plain(torch.optim.Optimizer):
        def step(self):
            with torch.no_grad():
                for parameter in self.param_groups[0]["params"]:
                    parameter.sub_(parameter.grad, alpha=1e-3)

    optimizer = Plain(model.parameters(), {})
    step = compiled(lambda: optimizer.step(), fullgraph=True)
    for batch in loader:
        for half in batch.chunk(2):
            model(half).sum().backward()
        step()
    next(iter(loader))


def agent_counts():
    api = sys.modules.get("stepwatch.agent.api")
    report = api and api.current_agent().timers.report()
    return report and (report["steps"], report["timer_seconds"]["compile"])


results, counts = {}, {}
for case in (
    model_alone,
    optimizer_method,
    optimizer_in_a_function,
    whole_step,
    whole_loop,
    optimizer_with_no_break,
):
    torch.compiler.reset()
    counters.clear()
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8)
    with warnings.catch_warnings(record=True) as caught:
        case(model, torch.optim.Adam(model.parameters()), DataLoader(torch.randn(40, 8), batch_size=4))
    results[case.__name__] = {
        "graphs": counters["stats"]["unique_graphs"],
        "breaks": sum(counters["graph_break"].values()),
        "warnings": len(caught),
        "weights": hashlib.sha256(model.weight.detach().numpy()).hexdigest(),
    }
    counts[case.__name__] = agent_counts()
print(json.dumps([results, counts]))
