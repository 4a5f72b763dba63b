"""`stepwatch analyze`: the verdict on trace files."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from stepwatch.analysis.analyze import analyze_and_draw, read_file
from stepwatch.analysis.chart import TimelineChart, draw
from stepwatch.analysis.diagnose.stragglers import blame_stragglers, describe_straggler, find_stragglers
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers import folder_reader
from stepwatch.analysis.readers.source import DEFAULT_MAX_BYTES
from stepwatch.cli.errors import UserError
from stepwatch.cli.render import optional_duration, print_analysis, print_json, print_table
from stepwatch.cli.terminal import show_progress
from stepwatch.records.analysis import Analysis
from stepwatch.text import clipped, printable

_MIB = 1024**2
_TRACE_SUFFIXES = (".json", ".json.gz")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
HtmlFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as one web page.")]
MaxMib = Annotated[int, typer.Option(min=1, help="Refuse a file larger than this, after decompression.")]
DEFAULT_MAX_MIB = DEFAULT_MAX_BYTES // _MIB


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="Traces, or folders of ranks.")],
    as_json: AsJson = False,
    html: HtmlFile = None,
    max_mib: MaxMib = DEFAULT_MAX_MIB,
) -> None:
    """Say where a trace loses time, and why."""
    reading = _Reading(max_mib, draws=html is not None)
    analyses = [analysis for path in paths for analysis in reading.analyze_all(path)]
    stragglers = find_stragglers(analyses)
    analyses = [blame_stragglers(analysis, stragglers) for analysis in analyses]
    if html is not None:
        _write_html(html, analyses, reading.pictures)
    if len(paths) == 1 and not _holds_ranks(paths[0]):
        (print_json if as_json else print_analysis)(analyses[0])
    elif as_json:
        print_json({"schema": 1, "analyses": analyses, "stragglers": stragglers})
    else:
        for straggler in stragglers:
            print(f"{printable(describe_straggler(straggler))}\n")
        _print_overview(analyses)


class _Reading:
    """Reads each file once. A report shows the least useful, so only those that may be it are drawn."""

    def __init__(self, max_mib: int, *, draws: bool) -> None:
        self.pictures: dict[str | None, bytes] = {}  # by source
        self._max_mib = max_mib
        self._draws = draws
        self._least = (True, math.inf)

    def analyze_all(self, path: Path) -> list[Analysis]:
        return sorted(map(self._analyze, _recordings_in(path)), key=lambda found: found.rank or 0)

    def _analyze(self, path: Path) -> Analysis:
        analysis, picture = _read(path, self._max_mib, self._may_be_shown)
        self._least = min(self._least, _usefulness(analysis))
        if picture is not None:
            self.pictures[analysis.source] = msgspec.json.encode(picture)
        return analysis

    def _may_be_shown(self, analysis: Analysis) -> bool:
        return self._draws and _usefulness(analysis) <= self._least


def analyze_path(path: Path, max_mib: int = DEFAULT_MAX_MIB) -> Analysis:
    return _read(path, max_mib, lambda analysis: False)[0]


def _read(
    path: Path, max_mib: int, wanted: Callable[[Analysis], bool]
) -> tuple[Analysis, TimelineChart | None]:
    def progress(stage: str, done: float) -> None:
        show_progress(f"{done:4.0%} {stage} {clipped(path.name, 50)}")

    try:
        return analyze_and_draw(path, max_bytes=max_mib * _MIB, progress=progress, wanted=wanted)
    except TraceError as error:
        raise UserError(str(error)) from None
    finally:
        show_progress()


def picture_of(analysis: Analysis, max_mib: int = DEFAULT_MAX_MIB) -> bytes | None:
    """None unless its source has a timeline and can be read again, which a pipe or another user's cannot."""
    source = analysis.source
    if source is None or not (os.path.isfile(source) or os.path.isdir(source)):
        return None
    try:
        timeline = read_file(Path(source), max_mib * _MIB, lambda stage, done: None)
    except TraceError:
        return None
    picture = draw(timeline, with_causes=analysis.costs is not None)
    return None if picture is None else msgspec.json.encode(picture)


def refuse_overwriting(html: Path, analyses: Sequence[Analysis]) -> None:
    if os.path.realpath(html) in {os.path.realpath(found.source) for found in analyses if found.source}:
        raise UserError(f"{html}: --html would overwrite this input")


def write_report(html: Path, page: str) -> None:
    try:
        html.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{html}: cannot write the report: {error.strerror}") from None


def _write_html(html: Path, analyses: list[Analysis], pictures: dict[str | None, bytes]) -> None:
    from stepwatch.exporters.pages.reports import Subject, analysis_report  # Jinja2 is slow to import

    refuse_overwriting(html, analyses)
    chosen = _least_useful(analyses)
    subject = Subject(Path(chosen.source or "").name, chosen, pictures.get(chosen.source))
    write_report(html, analysis_report(subject, analyses if len(analyses) > 1 else ()))


def _least_useful(analyses: list[Analysis]) -> Analysis:
    return min(analyses, key=_usefulness)


def _usefulness(analysis: Analysis) -> tuple[bool, float]:
    return bool(analysis.defect), analysis.ledger.get("useful", 0.0)


def _holds_ranks(path: Path) -> bool:
    """Some profilers write one recording as a folder."""
    return os.path.isdir(path) and folder_reader(path) is None


def _recordings_in(path: Path) -> list[Path]:
    if not _holds_ranks(path):
        return [path]
    try:
        names = sorted(entry.name for entry in path.iterdir() if entry.is_file())
        folders = sorted(entry.name for entry in path.iterdir() if entry.is_dir() and folder_reader(entry))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    names = [name for name in names if name.endswith(_TRACE_SUFFIXES) and not name.startswith(".")]
    # Where files carry the profiler's own suffix, other JSON beside them is configuration.
    names = [name for name in names if ".trace.json" in name] or folders or names
    if not names:
        raise UserError(f"{path}: the folder has no .json or .json.gz files")
    return [path / name for name in names]


def _print_overview(analyses: list[Analysis]) -> None:
    rows = [
        (
            Path(analysis.source or "").name,
            "-" if analysis.rank is None else str(analysis.rank),
            optional_duration(analysis.step_seconds),
            "-" if analysis.defect else f"{analysis.ledger.get('useful', 0.0):.0%}",
            analysis.cause,
            f"{analysis.findings[0].lost_ratio:.0%}" if analysis.findings else "-",
            (analysis.findings[0].where if analysis.findings else None) or "-",
        )
        for analysis in analyses
    ]
    print_table(("Trace", "Rank", "Step", "Useful", "Cause", "Lost", "Where"), rows, leading_gap=False)
    least_useful = _least_useful(analyses)
    print(f"\nLeast useful time: {printable(least_useful.source or '')}\n")
    print_analysis(least_useful)
