"""Reads settings from a TOML file, with errors that say what to do."""

import difflib
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import Field
from pathlib import Path
from typing import Any

from stepwatch.files import decode_text
from stepwatch.text import one_line

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 20
MAX_LINE = 10_000  # the parser's memory grows with the square of a key's parts
_TEXT_OR_NO_BREAK = re.compile(r"""("[^"\n]*"|'[^'\n]*')|\xa0""")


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
    # Text that was copied from a web page has no-break spaces, which look like any other.
    text = _TEXT_OR_NO_BREAK.sub(lambda found: found[1] or " ", re.sub("\r\n?", "\n", decode_text(data)))
    if max(map(len, text.split("\n"))) > MAX_LINE:
        raise SettingsError(f"{path}: a line has over {MAX_LINE:,} characters")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid TOML: {error}{_quote_line(text, str(error))}") from None


def _quote_line(text: str, error: str) -> str:
    number = error.rpartition("(at line ")[2].partition(",")[0]
    lines = text.split("\n")
    if not number.isdecimal() or int(number) > len(lines):
        return ""
    return f': {lines[int(number) - 1].strip()[:80]!a}; a setting looks like window_interval = "10m"'


def nearest(word: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(word[:100], list(valid), n=1, cutoff=0)[0]


def by_name(path: Path, table: Mapping[str, object], known: Collection[str]) -> dict[str, tuple[object, str]]:
    """A file's values, each with its origin for messages. A key may be spelt with dashes."""
    found: dict[str, tuple[object, str]] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            raise SettingsError(f"{path}: unknown key {key}; the nearest is {nearest(name.lower(), known)}")
        if name in found:
            raise SettingsError(f"{path}: {name} is set twice")
        found[name] = value, f"{path}: {key}"
    return found


def parsed(setting: Field[Any], value: object, origin: str) -> Any:
    try:
        shown = repr(value)
    except (ValueError, RecursionError):  # thousands of digits, or of tables inside each other
        raise SettingsError(f"{origin} is too large to be a setting") from None
    try:
        return setting.metadata["parse"](value)
    except ValueError as error:
        raise SettingsError(f"{origin} is {shown}, but {error}") from None
    except RecursionError:
        raise SettingsError(f"{origin} is nested too deeply") from None
