"""`stepwatch analyze`: the verdict on trace files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.files import DEFAULT_MAX_BYTES
from stepwatch.analysis.results import Analysis
from stepwatch.analysis.wording import clipped
from stepwatch.cli.errors import UserError
from stepwatch.cli.render import optional_duration, plain, print_analysis, print_json, print_table

_MIB = 1024**2
_TRACE_SUFFIXES = (".json", ".json.gz")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MaxMib = Annotated[int, typer.Option(min=1, help="Refuse a file larger than this, after decompression.")]
DEFAULT_MAX_MIB = DEFAULT_MAX_BYTES // _MIB


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Traces, or folders of ranks.")],
    as_json: AsJson = False,
    max_mib: MaxMib = DEFAULT_MAX_MIB,
) -> None:
    """Say where a torch.profiler trace loses time, and why."""
    if len(paths) == 1 and not paths[0].is_dir():
        analysis = analyze_path(paths[0], max_mib)
        (print_json if as_json else print_analysis)(analysis)
        return
    analyses = [analysis for path in paths for analysis in _analyze_all(path, max_mib)]
    if as_json:
        print_json({"schema": 1, "analyses": analyses})
    else:
        _print_overview(analyses)


def analyze_path(path: Path, max_mib: int = DEFAULT_MAX_MIB) -> Analysis:
    on_terminal = sys.stderr.isatty()

    def show(stage: str, done: float) -> None:
        print(
            f"\r\x1b[K{done:4.0%} {stage} {clipped(plain(path.name), 50)}",
            end="",
            file=sys.stderr,
            flush=True,
        )

    try:
        return analyze_file(path, max_bytes=max_mib * _MIB, progress=show if on_terminal else None)
    except TraceError as error:
        raise UserError(str(error)) from None
    finally:
        if on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _analyze_all(path: Path, max_mib: int) -> list[Analysis]:
    if not path.is_dir():
        return [analyze_path(path, max_mib)]
    try:
        names = sorted(entry.name for entry in path.iterdir() if entry.is_file())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    names = [name for name in names if name.endswith(_TRACE_SUFFIXES) and not name.startswith(".")]
    # Where files carry the profiler's own suffix, other JSON beside them is configuration.
    names = [name for name in names if ".trace.json" in name] or names
    if not names:
        raise UserError(f"{path}: the folder has no .json or .json.gz files")
    return sorted((analyze_path(path / name, max_mib) for name in names), key=lambda found: found.rank or 0)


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
    least_useful = min(
        analyses, key=lambda analysis: (bool(analysis.defect), analysis.ledger.get("useful", 0.0))
    )
    print(f"\nLeast useful time: {plain(least_useful.source)}\n")
    print_analysis(least_useful)
