"""What a fuzz target is."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import NamedTuple


class Target(NamedTuple):
    check: Callable[[bytes], None]  # catches the reader's own error, so whatever it raises is a find
    seeds: Callable[[], Iterable[bytes]]
    mutate: Callable[[bytes, Random], bytes]


def scratch(name: str) -> Path:
    """In the temporary folder that the runner gives each target, and removes afterwards."""
    return Path(tempfile.gettempdir(), name)


def written(name: str, content: bytes) -> Path:
    path = scratch(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
