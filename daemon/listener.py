"""Binds the daemon's Unix socket."""

import os
import socket
import stat
from pathlib import Path

from stepwatch.agent import wire
from stepwatch.daemon.toml_file import SettingsError


def bind_socket(path: Path) -> socket.socket:
    try:
        _prepare_folder(path)
        _remove_stale(path)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        listener.bind(str(path))
        # Every user of the node may connect; the daemon tells them apart by their credentials.
        path.chmod(0o666)
        listener.listen(1024)
    except OSError as error:
        raise SettingsError(f"socket {path}: {error.strerror or error}") from None
    return listener


def _prepare_folder(path: Path) -> None:
    private = str(path) == wire.user_socket()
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
