"""The process that holds a driver: `BACKEND_MODULE INTERVAL`.

Its standard input is a socket to the daemon. Each line on it is a request, and answers are lines of JSON.
"""

import importlib
import os
import select
import sys
import threading
from typing import Any

import msgspec

from stepwatch.daemon.devices.backend import READ, Backend, DriverError, Failure, Message, Ready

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


def _serve(backend: Backend[Any]) -> None:
    _send(Ready())
    for request, *in_detail in map(str.split, sys.stdin):
        if request != READ:
            break
        # Faults leave first: the reading after one is the likeliest to hang.
        for fault in backend.faults():
            _send(fault)
        _send(backend.sample(in_detail))
    backend.close()


def hold_driver(backend: str, interval: float) -> None:
    threading.Thread(target=_exit_with_daemon, daemon=True).start()
    try:
        _serve(importlib.import_module(backend).BACKEND(interval))
    except DriverError as error:
        _send(error.failure)
    except Exception as error:
        _send(Failure("internal_error", f"Report this as a bug in Stepwatch: {error!r}"))


if __name__ == "__main__":
    hold_driver(sys.argv[1], float(sys.argv[2]))
