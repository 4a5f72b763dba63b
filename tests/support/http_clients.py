"""The daemon's link, plain HTTP requests to it, and commands on a terminal."""

import contextlib
import fcntl
import http.client
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.processes import STEPWATCH
from tests.support.waiting import wait_for


def link_of(daemon):
    url, token_file = daemon.wait_for_output(r"pages at (\S+) with the token in (.*)\n").groups()
    return f"{url}?token={Path(token_file).read_text().strip()}"


def bearer(daemon):
    return {"Authorization": f"Bearer {link_of(daemon).partition('token=')[2]}"}


def address_of(url):
    return urlsplit(url).hostname, urlsplit(url).port


def fetch(url, path, headers=None, method="GET"):
    """The response, with its `body`. It follows no redirect."""
    with contextlib.closing(http.client.HTTPConnection(*address_of(url), timeout=90)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        response.body = response.read()
        return response


class Terminal(contextlib.AbstractContextManager):
    """Runs `stepwatch` on a pseudo-terminal of 24 rows and 120 columns."""

    def __init__(self, node, *arguments):
        self.output = ""
        self._keyboard, self._screen = pty.openpty()
        fcntl.ioctl(self._screen, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
        os.set_blocking(self._keyboard, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._screen)
        environment = node.environment(TERM="xterm", COLUMNS=120, LINES=24)
        self.popen = subprocess.Popen(
            [*STEPWATCH, *arguments], env=environment, start_new_session=True, **streams
        )

    def _read(self):
        with contextlib.suppress(BlockingIOError):
            self.output += os.read(self._keyboard, 1 << 16).decode(errors="replace")
        return self.output

    def wait_for(self, pattern):
        """In what it shows from the previous match on."""
        match = wait_for(
            lambda: re.search(pattern, self._read()), lambda: f"{pattern!r} in {self.output!r}", 150
        )
        self.output = self.output[match.end() :]
        return match

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self._screen)[3] & termios.ECHO)

    def finish(self):
        wait_for(lambda: (self._read(), self.popen.poll())[1] is not None, "it to end")
        return self.popen.returncode

    def __exit__(self, *exception):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        os.close(self._keyboard)
        os.close(self._screen)
