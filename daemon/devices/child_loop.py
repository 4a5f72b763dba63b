"""The driver's end of the socket to the daemon, which is standard input.

Each byte on it is a request; answers are lines of JSON.
"""

import importlib
import os
import select
import threading

import msgspec

from stepwatch.daemon.devices.backend import BACKENDS, READ, Backend, DriverError, Failure, Message, Ready
from stepwatch.daemon.own_memory import trim_heap

_DAEMON = 0


def _send(message: Message) -> None:
    data = msgspec.json.encode(message) + b"\n"
    while data:
        data = data[os.write(_DAEMON, data) :]


def _exit_with_daemon() -> None:
    # On its own thread, since the main one may be stuck in the driver and never see the end of its input.
    hangup = select.poll()
    hangup.register(_DAEMON, select.POLLHUP)
    hangup.poll()
    os._exit(0)


def _serve(backend: Backend) -> None:
    trim_heap()  # compiling a binding that was installed without bytecode leaves 10 MiB behind
    _send(Ready())
    while os.read(_DAEMON, 1) == READ:
        # Faults leave first: the reading after one is the likeliest to hang.
        for fault in backend.faults():
            _send(fault)
        _send(backend.sample())
    backend.close()


def hold_driver(source: str, interval: float) -> None:
    threading.Thread(target=_exit_with_daemon, daemon=True).start()
    try:
        _serve(importlib.import_module(BACKENDS[source]).connect(interval))
    except DriverError as error:
        _send(error.failure)
    except Exception as error:
        _send(Failure("internal_error", f"Report this as a bug in Stepwatch: {error!r}"))
