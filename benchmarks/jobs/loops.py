"""The training loops that the cost benchmarks share. With no GPU they shrink, to try a benchmark out."""

import time

import torch
from torch import nn

from stepwatch import protocol
from stepwatch.agent import api
from stepwatch.agent.reporter import Reporter

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


class Loop:
    """A transformer under AdamW, with a loader. It is `launch-bound`, `compiled`, or else GPU-bound."""

    def __init__(self, kind, trains=True):
        tiny = kind == "launch-bound" or not ON_GPU
        width, shape = (128, (2, 16)) if tiny else (1536, (16, 1024))
        layers = 24 if kind == "launch-bound" and ON_GPU else 8
        sizes = width, width // 64, 4 * width, 0
        blocks = [nn.TransformerEncoderLayer(*sizes, batch_first=True) for _ in range(layers)]
        self.model = nn.Sequential(*blocks).to(DEVICE)
        for block in self.model if kind == "compiled" else ():
            block.compile(backend="inductor" if ON_GPU else "eager")
        self.batch = torch.randn(*shape, width, device=DEVICE)
        if not trains:
            self.model.eval()
            return
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)
        rows = torch.zeros(1, 8).expand(10**7, -1)
        self.batches = iter(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows, rows), 4))

    def micro_batch(self):
        next(self.batches)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            loss = self.model(self.batch).float().square().mean()
        loss.backward()

    def update(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step(self):
        self.micro_batch()
        self.update()


def finished_at():
    """The time, once the device has done its queued work."""
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def take_window(step, **options):
    """With no daemon: step until a window has opened, closed and been made ready to send."""
    Reporter._forget = lambda self: None
    windows = api.current_agent().windows
    windows.ask(protocol.Request(gap_seconds=0, **options))
    while not windows.results:
        step()
    message, record, trace = windows.results.popleft()
    assert message["outcome"] == "ok", message
    protocol.encode(record())
    trace.close()
