"""`stepwatch compare`: what changed between two traces."""

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.analysis.compare import compare
from stepwatch.analysis.results import Analysis
from stepwatch.cli.analyze import AsJson, analyze_path
from stepwatch.cli.errors import UserError
from stepwatch.cli.render import print_comparison, print_json


def command(
    before: Annotated[str, typer.Argument(help="The earlier trace.")],
    after: Annotated[str, typer.Argument(help="The later trace.")],
    as_json: AsJson = False,
    fail_above: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if steps got slower by more than this."),
    ] = None,
) -> None:
    """Show how the step time, the causes and the kernels changed."""
    if fail_above is not None and not fail_above >= 0:
        raise UserError(f"--fail-above takes a percentage of 0 or more, not {fail_above:g}")
    comparison = compare(load(before), load(after))
    (print_json if as_json else print_comparison)(comparison)
    if fail_above is None:
        return
    if comparison.change_ratio is None:
        raise UserError(f"{before} and {after} have no step times to compare, which --fail-above needs")
    if comparison.change_ratio * 100 > fail_above:
        raise UserError(
            f"steps are {comparison.change_ratio:.1%} slower, over the limit of {fail_above:g}%", 1
        )


def load(argument: str) -> Analysis:
    return analyze_path(Path(argument))
