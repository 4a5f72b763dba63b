"""The socket on which a daemon tells systemd how it is."""

import contextlib
import socket


@contextlib.contextmanager
def notify_socket(node):
    """Gives it with the environment that makes a daemon use it, and feed a quick watchdog."""
    path = node.folder / "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(path))
        systemd.settimeout(90)
        yield systemd, {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": 400_000}
