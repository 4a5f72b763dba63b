"""Binds the daemon's Unix socket, and sees to it that its clients cannot use up the descriptors."""

import contextlib
import os
import resource
import socket
import stat
from pathlib import Path
from typing import Any

from stepwatch import protocol
from stepwatch.config.files import SettingsError
from stepwatch.daemon.limits import RESERVED_DESCRIPTORS

_WANTED_DESCRIPTORS = (65536, 10240)  # macOS refuses the first
_ACCEPTED_AT_ONCE = 16


class _Listener(socket.socket):
    """asyncio would accept the whole backlog, and run out of descriptors, before anyone is turned away."""

    _calls = 0

    def accept(self) -> tuple[socket.socket, Any]:
        self._calls += 1
        if self._calls % _ACCEPTED_AT_ONCE == 0:
            raise BlockingIOError  # the loop comes back for the rest
        return super().accept()


def most_connections() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(limit - RESERVED_DESCRIPTORS, limit // 4)


def _raise_descriptor_limit() -> None:
    for wanted in _WANTED_DESCRIPTORS:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < wanted:
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def bind_socket(path: Path) -> socket.socket:
    _raise_descriptor_limit()
    try:
        _prepare_folder(path)
        _remove_stale(path)
        listener = _Listener(socket.AF_UNIX, socket.SOCK_STREAM)
        listener.bind(str(path))
        # Every user of the node may connect; the daemon tells them apart by their credentials.
        path.chmod(0o666)
        listener.listen(1024)
    except OSError as error:
        raise SettingsError(f"socket {path}: {error.strerror or error}") from None
    return listener


def _prepare_folder(path: Path) -> None:
    private = str(path) == protocol.user_socket()
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o700 if private else 0o755)
    if private and path.parent.lstat().st_uid != os.getuid():
        raise OSError("its folder belongs to another user")


def _remove_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise OSError("it exists, and is not a socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as probe:
        probe.settimeout(2)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
        else:
            raise OSError("another daemon listens there")
