"""Figures and causes in words. What is unknown is a dash."""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from stepwatch.analysis.wording import clipped, count, counted, duration, size

UNKNOWN = "\N{EN DASH}"
MEANINGS = {
    "useful": "the device does the job's own work",
    "input": "waiting for the next batch",
    "host_code": "waiting while other host code runs",
    "launch": "short gaps between small pieces of work",
    "sync": "the host waits for the device instead of running ahead",
    "transfer": "copies to or from the host, with no compute beside them",
    "allocator": "getting or freeing device memory",
    "gc": "garbage collection",
    "checkpoint": "saving checkpoints",
    "compile": "compiling",
    "communication": "collectives with no compute beside them",
    "straggler": "waiting for a slower rank",
    "precision": "fp32 matrix work off the tensor cores",
    "memory_bound": "kernels that only stream memory",
    "throttled": "a lowered clock",
    "unknown": "not explained by the evidence",
}


def _percent(ratio: float, digits: int = 0) -> str:
    return f"{ratio:.{digits}%}"


def _signed_duration(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + duration(seconds)


def _rate(number: float, unit: str) -> str:
    for prefix, scale in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= scale:
            return f"{count(number / scale)} {prefix}{unit}"
    return f"{count(number)} {unit}"


def _utc(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _if_known(word: Callable[..., str]) -> Callable[..., str]:
    def worded(value: Any, *arguments: Any) -> str:
        return UNKNOWN if value is None else word(value, *arguments)

    return worded


_WORDS: dict[str, Callable[..., str]] = {
    "percent": _percent,
    "duration": duration,
    "signed_duration": _signed_duration,
    "size": size,
    "figure": count,
    "counted": counted,
    "rate": _rate,
    "utc": _utc,
    "file_name": _file_name,
    "clipped": clipped,
    "known": str,
}
FILTERS = {name: _if_known(word) for name, word in _WORDS.items()}
