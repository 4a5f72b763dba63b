"""Each function is a training loop of another shape. Each runs in its own process, named after it."""

import gc
import os
import queue
import sys
import threading
import time

import torch
import torch._dynamo
from torch.utils.data import DataLoader

import stepwatch

LOOPS = []
x = torch.ones(4, 8)


def loop(function):
    LOOPS.append(function)
    return function


def make(kind=torch.optim.SGD, **options):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
    return model, kind(model.parameters(), lr=1e-3, **options)


def train(model, optimizer, batches):
    for batch in batches:
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def rows(count, **options):
    return DataLoader(torch.ones(count, 8), batch_size=4, **options)


@loop
def plain():
    train(*make(), rows(38))


@loop
def forked_workers():
    model, optimizer = make()
    for _ in range(2):
        train(model, optimizer, rows(20, num_workers=1))


@loop
def prefetch_thread():
    model, optimizer = make()
    batches = queue.Queue(1)
    threading.Thread(target=lambda: [batches.put(batch) for batch in [*rows(40), None]]).start()
    train(model, optimizer, iter(batches.get, None))


@loop
def accumulation():
    model, optimizer = make()
    for index, batch in enumerate(rows(160), 1):
        model(batch).sum().backward()
        if index % 4 == 0:
            optimizer.step()


@loop
def two_optimizers():
    model, _ = make()
    optimizers = [torch.optim.SGD(layer.parameters()) for layer in model]
    for _ in range(10):
        model(x).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


@loop
def alternating_optimizers():
    pairs = make(), make()
    for _ in range(10):
        for model, optimizer in pairs:
            train(model, optimizer, [x])


@loop
def call_for_each_group():
    model, optimizer = make()
    for _ in range(10):
        model(x).sum().backward()
        for _ in range(3):
            optimizer.step()


@loop
def nested():
    class Outer(torch.optim.SGD):
        def step(self, closure=None):
            inner.step()
            return super().step(closure)

    _, inner = make()
    train(*make(Outer), [x] * 10)


@loop
def stepped_inside_backward():
    model, _ = make()
    optimizers = {parameter: torch.optim.SGD([parameter]) for parameter in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda parameter: optimizers[parameter].step())
    for _ in range(10):
        model(x).sum().backward()


@loop
def closure():
    model, optimizer = make(torch.optim.LBFGS, max_iter=3)

    def evaluate():
        optimizer.zero_grad()
        (loss := model(x).square().sum()).backward()
        return loss

    for _ in range(10):
        optimizer.step(evaluate)


@loop
def recomputation_and_penalty():
    from torch.utils.checkpoint import checkpoint

    model, optimizer = make()
    for _ in range(10):
        batch = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model(batch).sum(), batch, create_graph=True)
        (checkpoint(model, batch, use_reentrant=True).sum() + slope.sum()).backward()
        optimizer.step()


def with_overflows(**options):
    model, optimizer = make(torch.optim.AdamW, **options)
    scaler = torch.amp.GradScaler("cpu")
    for index in range(10):
        scaler.scale(model(x).sum() * (float("inf") if index in (0, 4, 5) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


@loop
def overflows():
    with_overflows()


@loop
def overflows_fused():
    with_overflows(fused=True)


@loop
def fake_step_of_a_checkpoint():
    model, optimizer = make()
    optimizer.step()
    train(model, optimizer, [x] * 10)


@loop
def no_backward():
    model, optimizer = make()
    for _ in range(10):
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer.step()


@loop
def new_optimizer():
    first, second = make(), make()
    train(*first, [x] * 5)
    train(*second, [x] * 5)


@loop
def scheduled():
    model, optimizer = make()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in range(10):
        train(model, optimizer, [x])
        scheduler.step()


@loop
def explicit():
    for _ in range(10):
        stepwatch.step()


@loop
def explicit_beside_an_optimizer():
    model, optimizer = make()
    for _ in range(10):
        train(model, optimizer, [x])
        stepwatch.step()


@loop
def validation():
    model, optimizer = make()
    training, held_out = rows(20), rows(40)
    for _ in range(2):
        train(model, optimizer, training)
        with torch.no_grad():
            for batch in held_out:
                model(batch)


@loop
def validation_without_a_loader():
    model, optimizer = make()
    for _ in range(2):
        train(model.train(), optimizer, [x] * 5)
        model.eval()(x)


@loop
def frozen_teacher():
    model, optimizer = make()
    teacher, _ = make()
    train(model, optimizer, (teacher.eval()(x).detach() + x for _ in range(10)))


@loop
def timers():
    import safetensors.torch

    class Slow:
        def __reduce__(self):
            gc.collect()
            return str, ()

    @stepwatch.section("inner")
    def inner():
        time.sleep(0.001)

    model, optimizer = make()
    for _ in range(10):
        with stepwatch.section("outer"), stepwatch.section("outer"):
            inner()
            inner()
        train(model, optimizer, [x])
    started = time.perf_counter()
    torch.save(Slow(), "model.pt")
    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
    print("saving took", time.perf_counter() - started, flush=True)


@loop
def only_imports():
    torch.ones(8).sum()


@loop
def never_trains():
    with torch.no_grad(), stepwatch.section("inference"):
        for batch in rows(8):
            torch.nn.Linear(8, 8)(batch)


if __name__ == "__main__":
    for function in LOOPS:
        if (child := os.fork()) == 0:
            os.environ["STEPWATCH_NAME"] = function.__name__
            gc.freeze()
            function()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0, function.__name__
