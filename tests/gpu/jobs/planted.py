"""Loops with one planted trouble each. Runs each `FAMILY TROUBLE` line of a pipe until the next comes."""

import gc
import os
import signal
import sys
import time

import torch
import torch._dynamo
import torchvision
from torch import nn

DEVICE = "cuda"


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


def build(family, trouble):
    tiny = trouble == "launch"
    if family == "transformer":
        width = 128 if tiny else 1536
        model, shape = nn.Sequential(*[Block(width) for _ in range(8)]), (2, 16) if tiny else (16, 1024)
        return model.to(DEVICE), torch.randn(*shape, width, device=DEVICE)
    if family == "vit":
        return torchvision.models.vit_b_16().to(DEVICE), torch.randn(
            2 if tiny else 128, 3, 224, 224, device=DEVICE
        )
    # A slow host takes longer to launch a step of 192 images than the card takes to run it.
    count = 384 if trouble == "healthy" else 192
    images = torch.randn(*((2, 3, 64, 64) if tiny else (count, 3, 224, 224)), device=DEVICE)
    layout = torch.channels_last
    return torchvision.models.resnet50().to(DEVICE, memory_format=layout), images.to(memory_format=layout)


class Delays(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self.seconds)  # input
        return index


def score_on_the_host():
    return sum(number * number for number in range(1_200_000))  # host_code


def train(family, trouble):
    model, batch = build(family, trouble)
    if trouble == "compiled":
        for block in model:
            block.compile()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    delay = {"input": 0.15, "input_fixed": 0.15, "hidden_loader": 0.02}.get(trouble, 0)
    loader = torch.utils.data.DataLoader(Delays(delay), num_workers=8 * (trouble == "input_fixed"))
    if trouble.startswith("transfer"):
        features = torch.ones(128 << 20, pin_memory=trouble == "transfer_fixed")
    if trouble == "memory_bound":
        table = torch.ones(1 << 29, device=DEVICE)
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
    schedule = torch.compile(lambda x, name: x.sin().cos() * len(name), backend="aot_eager", dynamic=False)

    for step, _ in enumerate(loader):
        if trouble.startswith("transfer"):
            features.to(DEVICE, non_blocking=trouble == "transfer_fixed")  # transfer
        with torch.autocast(DEVICE, torch.bfloat16, enabled=trouble != "precision"):
            loss = model(batch).float().square().mean()
        loss.backward()
        if trouble == "sync":
            for parameter in list(model.parameters()) * 8:
                parameter.grad.norm().item()  # sync
        optimizer.step()
        optimizer.zero_grad()

        if trouble in ("host_code", "gc", "compile", "logged"):
            loss.item()
        if trouble == "host_code":
            score_on_the_host()
        elif trouble == "gc":
            gc.collect()  # gc
        elif trouble == "checkpoint" and step % 10 == 0:
            saved = model.state_dict(), None if family == "transformer" else optimizer.state_dict()
            torch.save(saved, "model.pt")  # checkpoint
        elif trouble == "allocator":
            torch.cuda.empty_cache()  # allocator
        elif trouble == "compile":
            schedule(loss.detach(), str(step))  # compile
        elif trouble == "memory_bound":
            for _ in range(100):
                table.mul_(1.0001)


child = None
for line in open(sys.argv[1]):  # noqa: SIM115
    if child is not None:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if not line.split():
        break
    # Forked, to import torch only once.
    if (child := os.fork()) == 0:
        os.environ["STEPWATCH_NAME"] = "-".join(line.split())
        torch.backends.cudnn.allow_tf32 = False
        torch.multiprocessing.set_start_method("fork", force=True)
        train(*line.split())
