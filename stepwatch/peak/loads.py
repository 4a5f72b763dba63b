"""The benchmarks' work. Inputs are random: zeros draw less power, and so run faster than real data."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from stepwatch.agent.frameworks.torch import private

_FLOAT_TYPES = {"fp64": torch.float64, "fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16}
# Older cards would quietly run some of these in another arithmetic.
_FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0), "sparse_fp16": (8, 0), "fp8": (8, 9)}
_NOT_ON_THE_CPU = ("tf32", "fp8", "sparse_fp16", "l2", "host_to_device", "device_to_host")
_MIB = 1024**2
_L2_ROW = 2048
_L2_PASSES = 128


class Lacking(Exception):
    """The device cannot do this. The message says why."""


class Load(NamedTuple):
    launch: Callable[[], object]
    amount: int  # FLOPs or bytes for each launch
    shape: tuple[int, ...]


def product(arithmetic: str, size: int, device: torch.device) -> Load:
    """The right factor is transposed, as in a linear layer. Tensor cores are fastest that way."""
    _require(arithmetic, device)
    torch.set_float32_matmul_precision("high" if arithmetic == "tf32" else "highest")
    return Load(_launcher(arithmetic, size, device), 2 * size**3, (size, size, size))


def _launcher(arithmetic: str, size: int, device: torch.device) -> Callable[[], object]:
    if arithmetic == "int8":
        left, right = torch.randint(-128, 128, (2, size, size), dtype=torch.int8, device=device)
        return lambda: private.INT8_PRODUCT.find()(left, right.t())
    left, right = torch.randn(2, size, size, dtype=_FLOAT_TYPES.get(arithmetic, torch.float16), device=device)
    if arithmetic == "fp8":
        left, right = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn)
        one = torch.ones((), device=device)
        return lambda: private.FP8_PRODUCT.find()(left, right.t(), one, one, out_dtype=torch.bfloat16)
    if arithmetic == "sparse_fp16":
        two_of_four = torch.tensor([0, 0, 1, 1], dtype=left.dtype, device=device).tile(size, size // 4)
        left = torch.sparse.to_sparse_semi_structured(left * two_of_four)
    return lambda: torch.mm(left, right.t())


def traffic(link: str, device: torch.device) -> Load:
    _require(link, device)
    if link == "l2":
        return _cached_reads(device)
    size = 256 * _MIB
    if link == "dram" and device.type == "cuda":
        size = min(2048 * _MIB, torch.cuda.mem_get_info(device)[0] // 4 // _MIB * _MIB)
    source = torch.rand(size // 4, device=device)
    if link == "dram":
        target = torch.empty_like(source)
        return Load(lambda: target.copy_(source), 2 * size, (size,))  # read once and written once
    target = torch.empty(size // 4, pin_memory=True).copy_(source)
    if link == "host_to_device":
        source, target = target, source
    return Load(lambda: target.copy_(source, non_blocking=True), size, (size,))


def _cached_reads(device: torch.device) -> Load:
    """One kernel sums a buffer many times over. The buffer fits in L2, and is far too large for L1."""
    rows = (torch.cuda.get_device_properties(device).L2_cache_size // 4 // (4 * _L2_ROW)) | 1
    repeated = torch.rand(rows, _L2_ROW, device=device).expand(_L2_PASSES, rows, _L2_ROW)
    return Load(lambda: repeated.sum(dim=2), 4 * repeated.numel(), (4 * rows * _L2_ROW,))


def _require(name: str, device: torch.device) -> None:
    if device.type == "cpu":
        if name in _NOT_ON_THE_CPU:
            raise Lacking("only for GPUs")
    elif torch.cuda.get_device_capability(device) < (first := _FIRST_CAPABILITY.get(name, (0, 0))):
        raise Lacking(f"needs compute capability {first[0]}.{first[1]}")
