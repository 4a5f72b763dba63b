"""What a call into CUDA or HIP is for, from its name."""

import re
from functools import lru_cache

from stepwatch.analysis.timeline import Call, CallKind

_KINDS: tuple[tuple[CallKind, str], ...] = (
    ("graph", r"GraphLaunch"),
    ("launch", r"Launch(?!HostFunc)"),
    ("copy", r"Memcpy|Memset"),
    ("sync", r"Synchronize"),
    ("allocator", r"Malloc|Free|HostAlloc|Host(Unr|R)egister|Mem(Alloc|Create|Map|Unmap|Release|SetAccess)"),
)


@lru_cache(maxsize=1024)
def call_kind(name: str) -> CallKind | None:
    """`None` for queries and other calls that explain no idle time."""
    return next((kind for kind, pattern in _KINDS if re.search(pattern, name)), None)


def blocks_host(call: Call) -> bool:
    # HIP reads a tensor with one blocking copy, where CUDA makes a copy and a synchronisation.
    blocking_copy = call.kind == "copy" and "Memcpy" in call.name and "Async" not in call.name
    return call.kind == "sync" or blocking_copy


def releases_memory(call: Call) -> bool:
    return call.kind == "allocator" and re.search(r"Free|Unmap|Release", call.name) is not None
