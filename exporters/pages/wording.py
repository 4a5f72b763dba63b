"""Figures and causes in words. What is unknown is a dash."""

from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import PureWindowsPath
from typing import Any

from stepwatch.analysis.causes import CAUSES
from stepwatch.records.analysis import Part
from stepwatch.text import clipped, count, counted, duration, rate, size

UNKNOWN = "\N{EN DASH}"
MEANINGS: dict[Part, str] = {
    "useful": "the device does the job's own work",
    **{name: cause.meaning for name, cause in CAUSES.items()},
    "no_demand": "waiting for requests",
    "unknown": "not explained by the evidence",
}


def _percent(ratio: float, digits: int = 0) -> str:
    return f"{ratio:.{digits}%}"


def _signed_duration(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + duration(seconds)


def _utc(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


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
    "rate": rate,
    "utc": _utc,
    "file_name": lambda path: PureWindowsPath(path).name,
    "clipped": clipped,
    "known": str,
}
FILTERS = {name: _if_known(word) for name, word in _WORDS.items()}
