"""`stepwatch serve`. Its options are made from the settings, so the two cannot drift apart."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwatch.cli.errors import UserError
from stepwatch.cli.serve_start import is_switch, start
from stepwatch.daemon import settings

CONTEXT = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(context: typer.Context, **options: Any) -> None:
    """Run the daemon. Each option is also a key in the TOML file and a STEPWATCH_* variable."""
    if context.args and not context.args[0].startswith("-"):
        raise UserError(
            f"unexpected {context.args[0]}; a switch such as --timers-only takes no value, "
            "and a file of settings follows --config"
        )
    if context.args:
        unknown = context.args[0].partition("=")[0]
        closest = settings.nearest(unknown, map(settings.flag_of, [*settings.FIELDS, "config"]))
        raise UserError(f"unknown option {unknown}; the nearest is {closest}")
    start(options)


def _parameter(name: str, kind: Any, text: str, metavar: str | None) -> inspect.Parameter:
    annotation = Annotated[kind | None, typer.Option(help=text, metavar=metavar, show_default=False)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _declare_options() -> None:
    parameters = [
        inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
        _parameter("config", Path, "A TOML file of settings, read again on SIGHUP.", "FILE"),
    ]
    for name, setting in settings.FIELDS.items():
        text = f"{setting.metadata['help']} Default: {setting.metadata['default'] or 'none'}"
        switch = is_switch(name)
        parameters.append(_parameter(name, bool if switch else str, text, None if switch else "VALUE"))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


_declare_options()
