"""`stepwatch generate`."""

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli.errors import UserError
from stepwatch.config.files import SettingsError
from stepwatch.dashboards.generate import generate
from stepwatch.dashboards.settings import Settings, load
from stepwatch.files import write_atomically


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets rules.yml and dashboards/*.json.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Thresholds, labels, links and prices, in TOML.")
    ] = None,
) -> None:
    """Write Prometheus rules and Grafana dashboards."""
    try:
        settings = Settings() if config is None else load(config)
    except SettingsError as error:
        raise UserError(str(error)) from None
    for name, text in generate(settings).items():
        _write(out / name, text)
        print(out / name)


def _write(path: Path, text: str) -> None:
    """Whole or not at all, since Grafana and Prometheus may be watching the folder."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
