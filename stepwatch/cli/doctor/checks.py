"""One line of `stepwatch doctor`'s report."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    level: Literal["ok", "note", "fail"]
    found: str
    remedy: str = ""
