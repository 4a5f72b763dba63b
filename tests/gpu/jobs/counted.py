"""`LOOP PIPE`: once the pipe is opened, prints torch's own count of a step's FLOPs, and trains for ever."""

import contextlib
import sys
import time
from pathlib import Path

import torch
import torch._dynamo
import torchvision
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

Path(sys.argv[2]).read_text()  # the slow imports are done by now
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TINY = DEVICE == "cpu"


def build(loop):
    if loop == "resnet":
        layout = torch.channels_last
        images = torch.randn(*((2, 3, 64, 64) if TINY else (192, 3, 224, 224)), device=DEVICE)
        return torchvision.models.resnet50().to(DEVICE, memory_format=layout), images.to(memory_format=layout)
    width = 128 if TINY else 2048
    tokens = torch.randn(*((2, 16) if TINY else (16, 1024)), width, device=DEVICE)
    with torch.device(DEVICE):
        if loop.startswith("mlp"):
            return nn.Sequential(
                *[
                    nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
                    for _ in range(4)
                ]
            ), tokens
        layer = nn.TransformerEncoderLayer(
            width, 16, 4 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        return nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), tokens


def train(loop):
    model, batch = build(loop)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    torch.set_float32_matmul_precision("high" if loop == "mlp-tf32" else "highest")

    def backward():
        with torch.autocast(DEVICE, torch.bfloat16, enabled=not TINY and loop != "mlp-tf32"):
            loss = model(batch).float().square().mean()
        loss.backward()
        return loss

    with FlopCounterMode(display=False) as counter:
        backward()
    print(f"{loop} counts {counter.get_total_flops()} FLOPs", flush=True)
    while True:
        loss = backward()
        optimizer.step()
        optimizer.zero_grad()
        if loop == "transformer-waiting":
            loss.item()
            time.sleep(0.05)


# torch's counter has no formula for the CPU's fused attention.
with sdpa_kernel(SDPBackend.MATH) if TINY else contextlib.nullcontext():
    train(sys.argv[1])
