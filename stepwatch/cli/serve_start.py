"""Starts the daemon. A plain command line is read here, so that the daemon does not carry typer for life."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from stepwatch.cli.errors import UserError
from stepwatch.daemon import settings, startup, values
from stepwatch.daemon.toml_file import SettingsError


def is_switch(name: str) -> bool:
    return name in settings.FIELDS and settings.FIELDS[name].metadata["parse"] is values.boolean


def plain_options(arguments: Sequence[str]) -> dict[str, object] | None:
    """As typer would read them. None for help or a mistake, which typer explains."""
    names = {settings.flag_of(name): name for name in (*settings.FIELDS, "config")}
    switches = {flag: (name, True) for flag, name in names.items() if is_switch(name)}
    switches |= {f"--no-{flag[2:]}": (name, False) for flag, (name, _) in switches.items()}
    options: dict[str, object] = {}
    words = iter(arguments)
    for word in words:
        flag, equals, attached = word.partition("=")
        if word in switches:
            options.update([switches[word]])
        elif flag in names and flag not in switches and (value := attached if equals else next(words, "")):
            options[names[flag]] = value
        else:
            return None
    return options


def start(options: Mapping[str, object]) -> None:
    startup.import_libraries()
    from stepwatch.daemon.store import StoreError

    flags = {name: value for name, value in options.items() if value is not None}
    config = flags.pop("config", None)
    try:
        startup.run(flags, None if config is None else Path(str(config)))
    except (SettingsError, StoreError) as error:
        raise UserError(str(error)) from None
