"""What a call into CUDA or HIP is for, from its name."""

import re
from functools import lru_cache

from stepwatch.analysis.timeline import CallKind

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
