"""Jobs whose time goes elsewhere than into steady steps. Most run until they are ended."""

import asyncio
import contextlib
import ctypes
import http.server
import itertools
import os
import random
import signal
import threading
import time

import numpy
import torch
from torch.utils.data import DataLoader, Dataset

import stepwatch
from stepwatch.agent.api import current_agent

X = torch.ones(64, 512)


class Rows(Dataset):
    def __init__(self, count, delay=0.0):
        self.count, self.delay = count, delay

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.delay:
            time.sleep(self.delay)
        return X[0]


def network():
    return torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.Linear(1024, 512))


class Trainer:
    def __init__(self):
        self.model = network()
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-9)

    def step(self, batch=X):
        self.model(batch).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def steps_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.step()


def rare_stall():
    trainer = Trainer()
    while True:
        trainer.steps_for(1.5)
        time.sleep(1)  # a logger blocks


def rollouts(in_eval_mode):
    trainer = Trainer()
    while True:
        if in_eval_mode:
            trainer.model.eval()
        time.sleep(2)  # the simulator
        trainer.model.train()
        trainer.steps_for(0.5)


def numpy_simulator():
    trainer, state = Trainer(), numpy.ones((300, 300))
    while True:
        for _ in range(100):
            numpy.linalg.inv(state + numpy.eye(300))  # NumPy is no operator
        trainer.steps_for(0.2)


def slow_start():
    trainer = Trainer()
    while not os.path.exists("go"):
        time.sleep(0.1)  # fetching the data
    trainer.steps_for(600)


def lightning_upload():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def training_step(self, batch, _index):
            return self.model(batch).sum()

        def on_train_epoch_end(self):
            time.sleep(2)  # uploading samples

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-9)

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    lightning.Trainer(max_epochs=-1, accelerator="cpu", **quiet).fit(Module(), DataLoader(Rows(640), 32))


def inference():
    model = network().eval()
    with torch.inference_mode():
        for batch in DataLoader(Rows(10**6, 0.01), 8):  # reading the files
            model(batch)


def healthy_inference():
    model, batch = network().eval(), torch.ones(2048, 512)
    with torch.inference_mode():
        while True:
            model(batch)


def keras_callback(backend):
    os.environ["KERAS_BACKEND"] = backend
    import keras

    class Upload(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            print("steps", int(self.model.optimizer.iterations.numpy()), flush=True)
            time.sleep(2)  # the callback uploads

    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64)])
    model.compile("sgd", "mse")
    rows = numpy.ones((640, 64), "f4")
    model.fit(rows, rows, batch_size=32, epochs=10**6, verbose=0, callbacks=[Upload()])


def jax_loop(with_steps):
    import jax

    step, weights = jax.jit(lambda weights: jax.numpy.tanh(weights @ weights)), jax.numpy.ones((256, 256))
    while True:
        with stepwatch.section("data"):
            time.sleep(0.2)  # making a batch
        weights = step(weights).block_until_ready()
        if with_steps:
            stepwatch.step()


def early_hang(steps):
    trainer = Trainer()
    for _ in range(steps):
        trainer.step()
    threading.Event().wait()  # a peer never comes


def holds_the_gil():
    Trainer().steps_for(1)
    ctypes.PyDLL(None).sleep(600)  # native code keeps the GIL


def server():
    torch.nn.Linear(8, 8).eval()
    http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler).serve_forever()


def validation(at_the_top):
    trainer, held_out = Trainer(), DataLoader(Rows(320, 0.001), 32)

    def validate():
        trainer.model.eval()
        with torch.no_grad():
            for batch in held_out:
                trainer.model(batch)
        trainer.model.train()

    for number, batch in enumerate(DataLoader(Rows(32 * 100), 32)):
        if at_the_top and number % 20 == 10:
            validate()
        trainer.step(batch)
        if not at_the_top and number % 20 == 10:
            validate()


def functional_after_warm_up():
    trainer = Trainer()
    for _ in range(5):
        trainer.step()
    loss = torch.func.grad(lambda values: torch.func.functional_call(trainer.model, values, X).sum())
    gradients = torch.compile(loss, backend="aot_eager")
    for _ in range(35):
        values = {name: each.detach() for name, each in trainer.model.named_parameters()}
        for parameter, gradient in zip(trainer.model.parameters(), gradients(values).values(), strict=True):
            parameter.grad = gradient
        trainer.optimizer.step()


def critic_and_generator():
    critic, generator = Trainer(), Trainer()
    for _ in range(40):
        for _ in range(5):
            critic.step()
        generator.step()


def four_threads():
    def train():
        trainer = Trainer()
        for batch in DataLoader(Rows(32 * 50), 32):
            trainer.step(batch)

    threads = [threading.Thread(target=train) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def suspended_sections():
    @stepwatch.section("request")
    async def handle():
        await asyncio.sleep(0.02)

    @stepwatch.section("generate")
    def generate():
        for _ in range(2):
            time.sleep(0.01)
            yield

    async def main():
        for _ in range(10):
            await handle()
            list(generate())
            stepwatch.step()

    asyncio.run(main())


def interrupted_again_and_again():
    """As in a notebook. After each interrupt, ten steps must count as ten."""
    model, loader, dice = torch.nn.Linear(512, 8), DataLoader(Rows(10**6), 4), random.Random(0)
    optimizer = torch.optim.SGD(model.parameters(), 1e-9)

    def train(steps):
        for batch in itertools.islice(loader, steps):
            model(batch).sum().backward()
            optimizer.step()
        totals = current_agent().timers.report()
        return totals["steps"], totals["samples"]

    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    train(10)
    for _ in range(300):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, dice.uniform(0.001, 0.004))
            for batch in itertools.islice(loader, 2000):
                model(batch).sum().backward()
                optimizer.step()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        torch.set_grad_enabled(True)
        before, after = train(1), train(10)
        assert (after[0] - before[0], after[1] - before[1]) == (10, 40), (before, after)


def cycled_loader():
    """`cycle` keeps the first pass's batches, so from then on no loader gives any."""
    trainer = Trainer()
    for batch in itertools.cycle(DataLoader(Rows(32 * 120), 32)):
        time.sleep(0.05)
        trainer.step(batch[:1])
