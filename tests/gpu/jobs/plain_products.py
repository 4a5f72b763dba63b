"""Reads `SECONDS TYPE=SIZE...` from a pipe, and prints the FLOP/s of a plain loop in each type."""

import sys
import time
from pathlib import Path

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 25 if DEVICE == "cuda" else 1
TYPES = {"fp64": torch.float64, "fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16}


def product(name, size):
    torch.set_float32_matmul_precision("high" if name == "tf32" else "highest")
    a, b = (torch.randn(size, size, device=DEVICE, dtype=TYPES.get(name, torch.half)) for _ in range(2))
    if name == "int8":
        a, b = (torch.randint(-128, 128, (size, size), device=DEVICE, dtype=torch.int8) for _ in range(2))
        return lambda: torch._int_mm(a, b.t())
    if name == "fp8":
        a, b, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones((), device=DEVICE)
        return lambda: torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.bfloat16)
    if name == "sparse_fp16":
        mask = torch.tensor([0, 0, 1, 1], device=DEVICE).tile(size, size // 4).half()
        a = torch.sparse.to_sparse_semi_structured(a * mask)
    return lambda: torch.mm(a, b.t())


def per_second(launch, seconds):
    launches, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        for _ in range(BATCH):
            launch()
        launches += BATCH
        if DEVICE == "cuda":
            torch.cuda.synchronize()
    return launches / (time.perf_counter() - began)


length, *wanted = Path(sys.argv[1]).read_text().split()
seconds = float(length)
for name, size in (argument.split("=") for argument in wanted):
    launch = product(name, int(size))
    launch()
    per_second(launch, seconds / 4)  # until the clock has settled at the power limit
    print(f"{name} reaches {2 * int(size) ** 3 * per_second(launch, seconds * 3 / 4):.0f} FLOP/s", flush=True)
