"""A tiny loop whose steps 21 and 22 run a sine, and all others a cosine."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZE = 4096 if DEVICE == "cuda" else 64

weight = torch.nn.Parameter(torch.randn(SIZE, SIZE, device=DEVICE, dtype=torch.bfloat16) / SIZE)
batch = torch.randn_like(weight)
optimizer = torch.optim.SGD([weight], lr=1e-6)
for step in range(1, 31):
    (batch @ weight).backward(batch)
    batch.sin() if step in (21, 22) else batch.cos()
    optimizer.step()
    optimizer.zero_grad()
print("done")
