"""CSV as tools write it and as spreadsheets save it again."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stepwatch.analysis.errors import TraceError
from stepwatch.files import decode_text

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 16 * 1024**2  # template kernels have names beyond the module's default
LONGEST_TITLE = 500  # the rest is dropped, since patterns for titles take quadratic time
_NO_ROW = re.compile(r"==[A-Z]+==|```")  # a tool's log, or the fence around a table that was pasted


class Record(NamedTuple):
    line: int
    cells: list[str]

    def __call__(self, column: int | None) -> str:
        """A row may be shorter than the header, and a column may be absent."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Table(NamedTuple):
    header: list[str]
    rows: list[Record]  # with no blank ones
    delimiter: str

    def column(self, *names: str) -> int | None:
        keys = [key(title) for title in self.header]
        return next((keys.index(key(name)) for name in names if key(name) in keys), None)

    def required(self, *names: str) -> int:
        if (column := self.column(*names)) is None:
            raise TraceError(f"the table has no column {names[0]!r}")
        return column

    def is_header(self, row: Record) -> bool:
        """Files that were appended to one another repeat it."""
        return [key(cell) for cell in row.cells[:3]] == [key(title) for title in self.header[:3]]


def key(title: str) -> str:
    return re.sub(r"[\s_]+", " ", title[:LONGEST_TITLE].lstrip("\ufeff").lower())


def decoded(data: bytes | bytearray) -> str:
    return (
        decode_text(data).replace("\0", "").replace("\u00a0", " ").replace("\r\n", "\n").replace("\r", "\n")
    )


def read_table(text: str, clue: str, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The header is the first line that holds the pattern `clue` and whose keys satisfy `is_header`."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = list(io.StringIO(text, newline=None))
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS if re.search(clue, line, re.IGNORECASE) else ():
            header = _split(line, delimiter)
            if len(header) > 1 and is_header([key(cell) for cell in header]):
                return Table(header, list(_records(lines, number + 1, delimiter)), delimiter)
    return None


def _split(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell too long for any header
        return []
    return [cell.strip()[:LONGEST_TITLE] for cell in cells]


def _records(lines: list[str], first: int, delimiter: str) -> Iterator[Record]:
    kept = ("\n" if _NO_ROW.match(line) else line for line in lines[first:])
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Record(first + reader.line_num, cells)
    except csv.Error as error:
        raise TraceError(f"line {first + reader.line_num}: {error}") from None
    if lines[-1].count('"') % 2 and not lines[-1].endswith("\n"):
        raise TraceError("the file is cut off")
