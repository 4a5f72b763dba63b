"""The phases of a process's wall clock, and the lines that lose most of it, for a terminal."""

import contextlib
import linecache
import os
import stat
from typing import Any

import msgspec

from stepwatch.cli.terminal import show, table
from stepwatch.records.job import Site
from stepwatch.records.wall import Line
from stepwatch.text import duration

_LARGEST_SOURCE_BYTES = 8 << 20


def print_wall(process: dict[str, Any], started_at: float) -> None:
    """`process` has the fields of a workload in `status --json`. `started_at` is in Unix seconds."""
    if not process["phases"]:
        return
    show()
    show(f"Of the last {duration(process['seconds'])}: {_shares(process['phases'])}.")
    rows = [
        (
            line.where,
            f"{line.lost_ratio:.0%}",
            line.cause,
            line.phase,
            _text_of(line.site, process["pid"], started_at),
        )
        for line in msgspec.convert(process["lines"], list[Line])
    ]
    if rows:
        show(table(("Line", "Lost", "Cause", "Phase", "Code"), rows, figures=[1], flexible=4))


def _shares(shares: dict[str, float]) -> str:
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return ", ".join(f"{share:.0%} {name}" for name, share in ranked if share >= 0.005)


def _text_of(site: Site, pid: int, started_at: float) -> str:
    """It is read with the reader's own rights. A file that was saved since the job began is not quoted."""
    for path in (f"/proc/{pid}/root{site.file}", site.file) if os.path.isabs(site.file) else ():
        with contextlib.suppress(OSError, ValueError):
            found = os.stat(path)
            is_source = stat.S_ISREG(found.st_mode) and found.st_size < _LARGEST_SOURCE_BYTES
            return (
                linecache.getline(path, site.line).strip()
                if is_source and found.st_mtime <= started_at + 1
                else ""
            )
    return ""
