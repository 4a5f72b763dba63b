"""`stepwatch run`."""

import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from stepwatch import protocol
from stepwatch.cli.client import no_daemon
from stepwatch.cli.errors import UserError

CONTEXT = {"allow_interspersed_args": False}
BOOT_FOLDER = Path(protocol.__file__).absolute().parent / "agent" / "boot"


def command(
    arguments: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="As in: stepwatch run -- python train.py")
    ],
    name: Annotated[str | None, typer.Option(help="The workload's name. Default: the script's.")] = None,
) -> None:
    """Run a command with the agent in every Python process that it starts."""
    if (connection := protocol.connect(timeout=1.0)) is not None:
        connection.close()
    else:
        print(f"stepwatch: {no_daemon()}; the job runs as usual, and connects when one does", file=sys.stderr)
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        # The command replaces this process, so output, signals and exit status are its own.
        os.execvpe(arguments[0], arguments, with_agent(os.environ, name))
    except (OSError, ValueError) as error:
        raise _cannot_run(arguments[0], error) from None


def _cannot_run(program: str, error: Exception) -> UserError:
    """With a shell's exit status."""
    hint = f"; try `stepwatch run -- python {program}`" if program.endswith(".py") else ""
    if isinstance(error, FileNotFoundError):
        return UserError(f"{program}: command not found{hint}", status=127)
    return UserError(f"{program}: {getattr(error, 'strerror', error)}{hint}", status=126)


def with_agent(environment: Mapping[str, str], name: str | None) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (str(BOOT_FOLDER), environment.get("PYTHONPATH"))))
    return {**environment, "PYTHONPATH": path, **({"STEPWATCH_NAME": name} if name else {})}
