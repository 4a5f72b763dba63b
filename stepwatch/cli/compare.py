"""`stepwatch compare`: what changed between two traces or stored windows."""

import contextlib
import os
import re
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from stepwatch.analysis.compare import compare
from stepwatch.cli.analyze import AsJson, HtmlFile, analyze_path, picture_of, refuse_overwriting, write_report
from stepwatch.cli.client import ask
from stepwatch.cli.errors import UserError
from stepwatch.cli.render import print_comparison, print_json
from stepwatch.records.analysis import Analysis


def command(
    before: Annotated[str, typer.Argument(help="The earlier trace, or a stored window's id.")],
    after: Annotated[str, typer.Argument(help="The later one.")],
    as_json: AsJson = False,
    html: HtmlFile = None,
    fail_above: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if steps got slower by more than this."),
    ] = None,
) -> None:
    """Show how the step time, the causes and the kernels changed."""
    limit = None if fail_above is None else _percentage(fail_above)
    sides = _load(before), _load(after)
    comparison = compare(*(analysis for _, analysis in sides))
    if html is not None:
        from stepwatch.exporters.pages.reports import Subject, comparison_report  # Jinja2 is slow to import

        refuse_overwriting(html, [analysis for _, analysis in sides])
        subjects = (Subject(title, analysis, picture_of(analysis)) for title, analysis in sides)
        write_report(html, comparison_report(comparison, *subjects))
    (print_json if as_json else print_comparison)(comparison)
    if limit is None:
        return
    if comparison.change_ratio is None:
        raise UserError(f"{before} and {after} have no step times to compare, which --fail-above needs")
    if comparison.change_ratio * 100 > limit:
        raise UserError(f"steps are {comparison.change_ratio:.1%} slower, over the limit of {limit:g}%", 1)


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (number := float(text.removesuffix("%"))) >= 0:
            return number
    raise UserError(f"--fail-above takes a percentage of 0 or more, not {text}")


def _load(argument: str) -> tuple[str, Analysis]:
    """With a title for it."""
    window_id = re.fullmatch(r"#?([0-9]{1,15})", argument)
    if window_id is None or (os.path.exists(argument) and not os.path.isdir(argument)):
        return Path(argument).name, analyze_path(Path(argument))
    try:
        window = ask({"type": "stored_window", "id": int(window_id[1])})["window"]
    except UserError as error:
        raise UserError(f"{argument}: no such file, and {error}") from None
    summary = window["summary"]
    if window["analysis"] is None:
        problem = f"its outcome is {summary['outcome']}: {summary['detail']}"
        raise UserError(f"window #{summary['id']} has no analysis; {problem}")
    analysis = msgspec.convert(window["analysis"] | {"source": window["trace"]}, Analysis)
    return f"{window['workload']} #{summary['id']}", analysis
