"""Lines, tables and progress on a terminal. Nothing that a job has named is taken for markup.

rich is imported only when it is needed, since it is slow to import and `--json` needs none of it.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from stepwatch.text import printable

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

_WIDEST = 120


def width() -> int:
    return max(40, min(_WIDEST, shutil.get_terminal_size((_WIDEST, 0)).columns))


def show(what: str | Table = "", *, bold: bool = False, columns: int | None = None) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(width=columns or width())
    with console.capture() as captured:
        is_line = isinstance(what, str)
        console.print(Text(printable(str(what)), "bold" * bold) if is_line else what, soft_wrap=is_line)
    for line in captured.get().splitlines():
        print(line.rstrip().encode(console.encoding, "replace").decode(console.encoding))


def table(
    header: Sequence[str], rows: Sequence[Sequence[str | Text]], figures: Collection[int], flexible: int = 0
) -> Table:
    """The `figures` columns are aligned right. In a narrow terminal, the `flexible` one gives way."""
    from rich.table import Table
    from rich.text import Text

    made = Table(box=None, pad_edge=False, header_style="bold")
    for at, title in enumerate(map(printable, header)):
        made.add_column(Text(title), justify="right" if at in figures else "left", no_wrap=at != flexible)
    for row in rows:
        made.add_row(
            *(Text(printable(cell), no_wrap=True) if isinstance(cell, str) else cell for cell in row)
        )
    return made


def show_progress(line: str = "") -> None:
    """It replaces the last one. An empty line clears it."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{printable(line)}", end="", file=sys.stderr, flush=True)
