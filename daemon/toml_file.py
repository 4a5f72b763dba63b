"""Reads a TOML file as editors really save it."""

import codecs
import re
import sys
from pathlib import Path
from typing import Any

from stepwatch.analysis.wording import one_line

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 20
_MOST_DOTS_IN_A_KEY = 100
_TEXT_OR_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|#.*""")


class SettingsError(Exception):
    """One line that says which setting is wrong, and what would be right."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise SettingsError(f"{path}: over 1 MiB, which is too large for a settings file")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    try:
        return _parse(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid TOML: {error}{_quote_line(text, str(error))}") from None


def _parse(text: str) -> dict[str, Any]:
    # The parser's memory grows with the square of a key's parts.
    for number, line in enumerate(_TEXT_OR_COMMENT.sub("", text).split("\n"), 1):
        if any(piece.count(".") > _MOST_DOTS_IN_A_KEY for piece in line.split(",")):
            raise ValueError(f"a key has over {_MOST_DOTS_IN_A_KEY} dots (at line {number}, column 1)")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        # Text that was copied from a web page has no-break spaces, which look like any other.
        return tomllib.loads(text.replace("\u00a0", " "))


def _quote_line(text: str, error: str) -> str:
    number = error.rpartition("(at line ")[2].partition(",")[0]
    lines = text.split("\n")
    if not number.isdecimal() or int(number) > len(lines):
        return ""
    return f': {lines[int(number) - 1].strip()[:80]!a}; a setting looks like window_interval = "10m"'
