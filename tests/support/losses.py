"""Trains with and without the agent, with windows, dropout, shuffling and workers, and compares the bits."""

import os
import random

import torch


def train(epochs):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    random.seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layers = torch.nn.Linear(64, 512), torch.nn.Dropout(), torch.nn.Linear(512, 1)
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = torch.utils.data.DataLoader(
        torch.randn(8192, 64), batch_size=64, shuffle=True, num_workers=1, multiprocessing_context="fork"
    )
    epoch = 0
    while epoch < epochs and not os.path.exists("stop"):
        epoch += 1
        for batch in loader:
            loss = (model(batch.to(device)) - random.random()).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(epoch, loss.item().hex())


def assert_same_losses(node):
    daemon = node.serve(window_interval="300ms")
    job = node.run(train, 10**6)
    job.wait_for(lambda: len(daemon.good_windows()) >= 3, "three windows")
    (node.folder / "stop").touch()
    watched = job.finish()
    (node.folder / "stop").unlink()
    epochs = int(watched.splitlines()[-1].split()[0])
    assert node.run(train, epochs, agent=False).finish() == watched
