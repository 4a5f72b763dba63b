"""`stepwatch pause`."""

from typing import Annotated

import typer

from stepwatch.cli.client import ask
from stepwatch.cli.errors import UserError, parsed_option
from stepwatch.config import values


def command(
    duration: Annotated[
        str | None, typer.Argument(help="Up to 1d. Default: 10m.", show_default=False)
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="End the pause now.")] = False,
) -> None:
    """Make the daemon let go of the driver, for a GPU reset or a MIG change. It resumes by itself."""
    if resume:
        if duration is not None:
            raise UserError("--resume takes no duration")
        ask({"type": "pause", "seconds": 0})
        print("The daemon reads the devices again.")
        return
    seconds = parsed_option("the pause", values.duration("1s", "1d"), "10m" if duration is None else duration)
    ask({"type": "pause", "seconds": seconds})
    print(f"The daemon has let go of the driver for {seconds:g} s, or until `stepwatch pause --resume`.")
