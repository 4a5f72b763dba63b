"""The daemon's end of one child process that holds a driver."""

import contextlib
import socket
import subprocess
import sys
import time
from collections.abc import Collection

import msgspec
import psutil

from stepwatch.daemon.children import child_environment
from stepwatch.daemon.devices.backend import READ, RELEASE, Failure, Message

_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)
EXIT_WAIT_SECONDS = 0.2
_CRASHED = Failure("crashed", "The sampling process died. Look for driver faults or OOM kills in `dmesg`.")


class DriverProcess:
    def __init__(self, backend: str, interval: float) -> None:
        self._received = b""
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_error:
            on_error.enter_context(self._socket)
            self._process = subprocess.Popen(
                [sys.executable, "-m", "stepwatch.daemon.devices.driver.main", backend, str(interval)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=child_environment(),
                start_new_session=True,
            )
            on_error.pop_all()

    def ask(self, in_detail: Collection[str]) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead child
            self._socket.send(f"{READ} {' '.join(in_detail)}\n".encode())

    def release(self, seconds: float) -> None:
        """Gives the child that long to shut the driver down and end."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._socket.send(f"{RELEASE}\n".encode())
            self._process.wait(seconds)

    def receive(self, until: float) -> Message | None:
        """The next message, or `None` if there is none by the monotonic time `until`."""
        while b"\n" not in self._received:
            try:
                self._socket.settimeout(max(0.0, until - time.monotonic()))
                data = self._socket.recv(1 << 16)
            except (TimeoutError, BlockingIOError):
                return None
            except OSError:
                return _CRASHED
            if not data:
                return _CRASHED
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        try:
            return _DECODER.decode(line)
        except msgspec.DecodeError:
            return Failure("bad_message", "Stepwatch changed on disk while it ran. Restart the daemon.")

    def resident_bytes(self) -> int:
        try:
            return psutil.Process(self._process.pid).memory_info().rss
        except psutil.Error:
            return 0

    def interrupt(self) -> None:
        """Wakes a `receive` on another thread, even if the child cannot die."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def kill(self) -> None:
        self._process.kill()
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_WAIT_SECONDS)

    def has_exited(self) -> bool:
        """A process inside a stuck kernel driver outlives SIGKILL."""
        return self._process.poll() is not None
