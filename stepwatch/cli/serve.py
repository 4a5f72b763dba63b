"""`stepwatch serve`. Its options are made from the settings, so the two cannot drift apart."""

import asyncio
import inspect
import logging
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwatch.cli.errors import UserError
from stepwatch.config import values
from stepwatch.config.files import SettingsError, nearest
from stepwatch.daemon import settings
from stepwatch.daemon.service import Daemon
from stepwatch.daemon.store.database import StoreError

CONTEXT = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(context: typer.Context, config: Path | None, **options: Any) -> None:
    """Run the daemon. Each option is also a key in the TOML file and a STEPWATCH_* variable."""
    if context.args and not context.args[0].startswith("-"):
        raise UserError(
            f"unexpected {context.args[0]}; a switch such as --timers-only takes no value, "
            "and a file of settings follows --config"
        )
    if context.args:
        unknown = context.args[0].partition("=")[0]
        closest = nearest(unknown, map(settings.flag_of, [*settings.FIELDS, "config"]))
        raise UserError(f"unknown option {unknown}; the nearest is {closest}")
    flags = {name: value for name, value in options.items() if value is not None}
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        asyncio.run(Daemon(lambda: settings.load(flags, os.environ, config)).run())
    except (SettingsError, StoreError) as error:
        raise UserError(str(error)) from None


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
        switch = setting.metadata["parse"] is values.boolean
        parameters.append(_parameter(name, bool if switch else str, text, None if switch else "VALUE"))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


_declare_options()
