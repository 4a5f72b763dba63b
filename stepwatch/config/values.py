"""Parsers for the values of settings. Each takes text or a TOML value, and raises ValueError."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("", 1000), ("ib", 1024), ("i", 1024))
}
_LARGEST_SIZE = "1000000TB"  # SQLite and setrlimit take 64 bits
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)
# The limit of sockaddr_un on macOS; Linux allows four more.
_MAX_SOCKET_PATH_BYTES = 103


def _text(value: object) -> str:
    return str(value).strip()


def duration(least: str, most: str = "520w") -> Callable[[object], float]:
    def parse(value: object) -> float:
        if not seconds_in(least) <= (seconds := seconds_in(value)) <= seconds_in(most):
            raise ValueError(f"it must be from {least} to {most}")
        return seconds

    return parse


def seconds_in(value: object) -> float:
    text = _text(value).replace(" ", "")
    if re.fullmatch(_NUMBER, text):
        return float(text)
    part = rf"{_NUMBER}(ms|s|m|h|d|w)"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("it must be a duration such as 500ms, 30s, 10m, 1h30m or 7d")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def size(least: str) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if (count := _bytes_in(value)) < _bytes_in(least):
            raise ValueError(f"it must be at least {least}")
        if count > _bytes_in(_LARGEST_SIZE):
            raise ValueError(f"it must be at most {_LARGEST_SIZE}")
        return int(count)

    return parse


def _bytes_in(value: object) -> float:
    match = re.fullmatch(rf"{_NUMBER} *([a-z]*)", _text(value).lower())
    if match is None or match[2] not in _BYTES:
        raise ValueError("it must be a size such as 500MB or 2GiB")
    return float(match[1]) * _BYTES[match[2]]


def ratio(value: object) -> float:
    text = _text(value)
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not 0 < number <= 1:
        raise ValueError("it must be a share above 0 and up to 1, such as 0.001 or 0.1%")
    return number


def count(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not re.fullmatch(r"\d{1,9}", text := _text(value)) or not least <= int(text) <= most:
            raise ValueError(f"it must be a whole number from {least} to {most}")
        return int(text)

    return parse


def boolean(value: object) -> bool:
    if (text := _text(value).lower()) not in _BOOLEANS:
        raise ValueError("it must be true or false")
    return _BOOLEANS[text]


def choice(*words: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        text = _text(value)
        alike = [text] if text in words else [word for word in words if word.lower() == text.lower()]
        if len(alike) != 1:
            raise ValueError(f"it must be {' or '.join(words)}")
        return alike[0]

    return parse


def address(value: object) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):(\d{1,5})", _text(value), re.ASCII)
    if match is None or int(match[3]) > 65535:
        raise ValueError("it must be an address such as 127.0.0.1:10147, [::1]:10147 or :10147")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def path(value: object) -> Path:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("it must be a path")
    return Path(os.path.abspath(os.path.expanduser(value.strip())))


def optional_path(value: object) -> Path | None:
    return None if value == "" else path(value)


def socket_path(value: object) -> Path:
    if len(os.fsencode(found := path(value))) > _MAX_SOCKET_PATH_BYTES:
        raise ValueError(f"a socket's path can have at most {_MAX_SOCKET_PATH_BYTES} bytes")
    return found
