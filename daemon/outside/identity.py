"""What a process with no agent would have called itself. Only the name and the rank are kept."""

import os
import re
import socket

import psutil

from stepwatch import protocol
from stepwatch.agent import identity
from stepwatch.agent.api import is_disabled
from stepwatch.daemon.messages import Hello

_OPTIONS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")


def hello_of(process: psutil.Process) -> Hello | None:
    """None if it has opted out. Raises psutil.Error."""
    environment = process.environ()
    if is_disabled(environment):
        return None
    script = os.path.join(process.cwd(), _script(process.cmdline()))
    host = environment.get("HOSTNAME") or socket.gethostname()
    fields = identity.identity(*identity.rank_and_world_size(environment), environment, script, host)
    fields["pid"] = process.pid
    return Hello(protocol.VERSION, **fields)


def looks_like_python(process: psutil.Process) -> bool:
    names = process.name(), *process.cmdline()[:1]
    return any(re.match(r"i?python|pt_main_thread", os.path.basename(name)) for name in names)


def _script(command: list[str]) -> str:
    arguments = iter(command[1:])
    for argument in arguments:
        if argument == "-m":
            return next(arguments, "python").rpartition(".")[2]
        if argument == "-c":
            break
        if argument in _OPTIONS_WITH_VALUES:
            next(arguments, None)
        elif not argument.startswith("-"):
            return argument
    return "python"
