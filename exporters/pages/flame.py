"""The lost time of any span of a process's life, by stack: as folded text, and as a flame graph's boxes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import NamedTuple

from stepwatch.analysis.wall.books import summed
from stepwatch.analysis.wall.ledger import resolve, shares_of, wall_ledger
from stepwatch.records.analysis import LOST_CAUSES, Shares
from stepwatch.records.job import Frame
from stepwatch.records.wall import Book, Place, Spent, WallLedger
from stepwatch.text import printable

NARROWEST_BOX = 0.003  # of the graph's width
COLUMNS = 48
NARROWEST_COLUMN_SECONDS = 2.0  # a shorter one may hold no stack sample

Folded = dict[tuple[str, ...], float]  # seconds, by the names from the outermost on


class Box(NamedTuple):
    name: str
    cause: str
    depth: int
    left: float  # this and the next are shares of the lost time
    width: float
    seconds: float


class Column(NamedTuple):
    """In seconds since the process started."""

    start: float
    end: float
    ledger: Shares


class Span:
    """From `start` to `end`, in seconds since the process started. None is its start, or now."""

    def __init__(self, books: Sequence[Book], start: float | None = None, end: float | None = None) -> None:
        self._books, self._origin = books, books[0].start if books else 0.0
        self.life = books[-1].end - self._origin if books else 0.0
        self.is_whole = start is None and end is None
        self.start, self.end = min(start or 0.0, self.life), self.life if end is None else min(end, self.life)
        self._spent = self._between(self.start, self.end)

    def _between(self, start: float, end: float) -> Spent:
        return resolve(summed(self._books, self._origin + start, self._origin + end))

    @property
    def wall(self) -> WallLedger:
        return wall_ledger(self._spent)

    @property
    def lost_seconds(self) -> float:
        return sum(seconds for place, seconds in self._spent.items() if place.part in LOST_CAUSES)

    def columns(self) -> list[Column]:
        count = min(COLUMNS, max(1, int((self.end - self.start) / NARROWEST_COLUMN_SECONDS)))
        edges = [self.start + (self.end - self.start) * number / count for number in range(count + 1)]
        return [Column(start, end, shares_of(self._between(start, end))) for start, end in pairwise(edges)]

    def _folded(self, *, in_full: bool) -> Folded:
        totals = defaultdict[tuple[str, ...], float](float)
        for place, seconds in self._spent.items():
            if place.part in LOST_CAUSES:
                totals[tuple(_names(place, in_full=in_full))] += seconds
        return totals

    def folded_text(self) -> str:
        """One stack on each line, with its milliseconds, as flamegraph.pl and speedscope read them."""
        counts = (
            (names, round(1000 * seconds)) for names, seconds in sorted(self._folded(in_full=True).items())
        )
        return "".join(f"{';'.join(names)} {count}\n" for names, count in counts if count)

    def boxes(self) -> list[Box]:
        return list(_boxes(self._folded(in_full=False), 0, 0.0, self.lost_seconds))


def _names(place: Place, *, in_full: bool) -> Iterator[str]:
    """In brief, a run of a framework's own frames is shown by its first."""
    yield place.part
    if place.stack is None:
        return
    if place.stack.section:
        yield _plain(f"[{place.stack.section}]")
    caller: Frame | None = None
    for frame in reversed(place.stack.frames):
        if in_full or not (caller and caller.origin == frame.origin == "torch"):
            file = frame.file if in_full else PureWindowsPath(frame.file).name
            yield _plain(f"{frame.function} ({file}:{frame.line})")
        caller = frame


def _plain(name: str) -> str:
    return printable(name, "?").replace(";", ",")


def _boxes(folded: Folded, depth: int, left: float, total: float) -> Iterator[Box]:
    branches = defaultdict[str, Folded](dict)
    for names, seconds in folded.items():
        if len(names) > depth:
            branches[names[depth]][names] = seconds
    for name, branch in sorted(branches.items(), key=lambda item: -sum(item[1].values())):
        if (seconds := sum(branch.values())) > NARROWEST_BOX * total:
            yield Box(name, next(iter(branch))[0], depth, left, seconds / total, seconds)
            yield from _boxes(branch, depth + 1, left, total)
            left += seconds / total
