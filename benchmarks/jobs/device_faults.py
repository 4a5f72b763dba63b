"""Loops that keep a GPU busy and waste it. Each function takes `mended`, and gives one step.

`device_faults.py FAULT LOOP [mended]` runs one for ever, and prints its steps.
"""

import itertools
import math
import sys
import time

import torch
from torch import nn
from torch.nn import functional

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def sized(on_gpu, on_cpu):
    return on_gpu if ON_GPU else on_cpu


def trainer(model, loss_of, *, autocast=True, **options):
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), 1e-5, **(options or {"fused": True}))

    def step():
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU and autocast):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()  # guilty: fused_optimizer
        optimizer.zero_grad()

    return step


class Block(nn.Module):
    def __init__(self, width, fused=True, hidden=None):
        super().__init__()
        self.fused, self.norm, self.project = fused, nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.up, self.down = nn.Linear(width, hidden or 4 * width), nn.Linear(hidden or 4 * width, width)

    def forward(self, x):
        projected = self.project(self.norm(x))  # guilty: mixed_precision
        q, k, v = projected.unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v)
        else:
            mixed = (q @ k.transpose(2, 3) / math.sqrt(64)).softmax(-1) @ v  # guilty: fused_attention
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.down(functional.gelu(self.up(x)))  # guilty: align_dimensions mixed_precision


def transformer(batch, length, width, layers, *, head=None, training=(), **block):
    model = nn.ModuleList([nn.Sequential(*(Block(width, **block) for _ in range(layers)))])
    model.append(nn.Linear(width, head or 64, bias=False))
    tokens = torch.randn(sized(batch, 2), sized(length, 16), width, device=DEVICE)
    labels = torch.randint(64, (tokens.shape[0] * tokens.shape[1],), device=DEVICE)

    def loss_of(model):
        hidden = model[0](tokens)
        logits = model[1](hidden)  # guilty: align_dimensions
        return functional.cross_entropy(logits.flatten(0, 1), labels)

    return trainer(model, loss_of, **dict(training))


def convnet(name, batch, sides, *, channels_last=True):
    import torchvision

    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = torchvision.models.get_model(name).to(memory_format=layout)
    images, sides = torch.randn(sized(batch, 2), 3, 400, 400, device=DEVICE), iter(sides)

    def loss_of(model):
        height, width = next(sides)
        batch = images[:, :, :height, :width].contiguous(memory_format=layout)
        return model(batch).float().square().mean()  # guilty: channels_last cudnn_autotune

    return trainer(model, loss_of)


def odd_vocabulary(mended):
    return transformer(16, 1024, 768, 6, head=50304 if mended else 50257)


def odd_hidden_width(mended):
    return transformer(16, 1024, 1024, 6, hidden=2752 if mended else 2731)


def resnet_in_nchw(mended):
    return convnet("resnet50", 256, itertools.repeat((224, 224)), channels_last=mended)


def vgg_in_nchw(mended):
    return convnet("vgg16", 128, itertools.repeat((224, 224)), channels_last=mended)


def long_eager_attention(mended):
    return transformer(2, 4096, 1024, 4, fused=mended)


def short_eager_attention(mended):
    return transformer(16, 1024, 768, 4, fused=mended)


def unfused_optimizer(mended):
    return transformer(2, 512, 4096, 4, training={"fused": True} if mended else {"foreach": False})


def small_batch_in_a_graph(mended):
    """The graph keeps the device busy, however small its kernels are."""
    step = transformer(64 if mended else 1, 128, 256, 12, training={"fused": True, "capturable": ON_GPU})
    if not ON_GPU:
        return step
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return lambda step=step: graph.replay()  # the graph does not keep its tensors alive


def small_batch_of_speech(mended):
    """The CTC loss walks along each utterance on one core."""
    batch, frames, letters = sized(256 if mended else 2, 2), sized(3000, 30), sized(400, 4)
    model = nn.Sequential(nn.Linear(80, 512), nn.GELU(), nn.Linear(512, 32), nn.LogSoftmax(-1))
    sounds = torch.randn(frames, batch, 80, device=DEVICE)
    texts = torch.randint(1, 32, (batch, letters), device=DEVICE)

    def loss_of(model):
        scores = model(sounds)
        return functional.ctc_loss(scores, texts, [frames] * batch, [letters] * batch)  # guilty: larger_batch

    return trainer(model, loss_of)


def changing_shapes(mended):
    torch.backends.cudnn.benchmark = not mended
    return convnet("resnet18", 64, itertools.product(range(200, 400), range(200, 232)))


def fp32_transformer(mended):
    return transformer(8, 1024, 1024, 4, training={"autocast": mended})


def healthy_transformer(_mended):
    return transformer(16, 1024, 1024, 6)


def healthy_resnet(_mended):
    return resnet_in_nchw(mended=True)


if __name__ == "__main__":
    step = globals()[sys.argv[2]]("mended" in sys.argv)
    while True:
        step()
        print("step", time.monotonic(), flush=True)
