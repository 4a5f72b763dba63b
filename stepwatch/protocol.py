"""The protocol of the daemon's socket, and where that socket is. `docs/protocol.md` lists the messages.

A message is a JSON object with a `type`, after its length in four big-endian bytes. Both sides
ignore unknown types and fields, so agents and daemons of different releases work together.
"""

import json
import os
import socket
import struct
from typing import Any, Literal, NamedTuple

VERSION = 1
HEADER = struct.Struct("!I")
MAX_MESSAGE_BYTES = 256 * 1024
MAX_RECORD_BYTES = 16 * 1024 * 1024
MAX_SECTIONS = 32
MAX_GROUPS = 32  # process groups in a report
MAX_PARTS = 32  # in one report
MAX_SAMPLES, MAX_DEPTH = 400, 48  # of stacks in one report, and of frames in each
TIMERS = ("input", "gc", "checkpoint", "compile")
SYSTEM_SOCKET = "/run/stepwatch/stepwatch.sock"
# Upper bounds, in seconds, of a report's step-time buckets. One more bucket holds the rest.
STEP_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
LEAST_EXCESS_NS, MOST_EXCESS_NS = 250_000_000, 60_000_000_000  # of an overdue step over the usual one
# A job may have restored SIGPIPE's default, and would then die with the daemon.
SEND_FLAGS: int = getattr(socket, "MSG_NOSIGNAL", 0)

Message = dict[str, Any]
Reason = Literal["first", "scheduled", "triggered", "demand"]
# `poor` is the daemon's word for a trace that came whole and cannot be trusted.
Outcome = Literal["ok", "poor", "skipped", "aborted", "too_large", "failed", "handed_over"]


def overdue_after(usual_ns: int) -> int:
    """A longer step is not steady: three times the usual, within the bounds on the excess."""
    return usual_ns + min(max(2 * usual_ns, LEAST_EXCESS_NS), MOST_EXCESS_NS)


class Request(NamedTuple):
    """Open one window at the next step for which `(step - offset) % every == 0`, from `not_before` on."""

    reason: Reason = "demand"
    every: int = 1
    offset: int = 0
    not_before: int = 0
    units: int = 3
    seconds: float = 3.0
    gap_seconds: float = 1.0
    operators: bool = False
    shapes: bool = False
    memory: bool = False
    max_trace_bytes: int = 256 << 20
    max_event_bytes: int = 32 << 20  # in the job's memory. Stopping takes up to ten times as much


def user_socket() -> str:
    # Not TMPDIR or XDG_RUNTIME_DIR, which differ between a login shell and a batch job.
    return f"/tmp/stepwatch-{os.getuid()}/stepwatch.sock"


def socket_candidates() -> list[str]:
    if chosen := os.environ.get("STEPWATCH_SOCKET"):
        return [chosen]
    return [SYSTEM_SOCKET, user_socket()]


def connect(timeout: float) -> socket.socket | None:
    """A connection to the first daemon that answers."""
    for path in socket_candidates():
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            # Anyone could have made that folder, to collect this user's traces.
            if path == user_socket() and os.lstat(os.path.dirname(path)).st_uid != os.getuid():
                raise PermissionError(path)
            connection.settimeout(timeout)
            connection.connect(path)
        except OSError:
            connection.close()
        else:
            return connection
    return None


def frame(body: bytes) -> bytes:
    return HEADER.pack(len(body)) + body


def send(connection: socket.socket, message: Message) -> None:
    send_bytes(connection, frame(encode(message)))


def send_bytes(connection: socket.socket, data: bytes) -> None:
    connection.sendall(data, SEND_FLAGS)


def encode(message: Message) -> bytes:
    # File names that are not UTF-8 hold lone surrogates, which strict JSON readers refuse.
    return json.dumps(message, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


def receive_body(connection: socket.socket, limit: int) -> bytes:
    (length,) = HEADER.unpack(_read(connection, HEADER.size))
    if length > limit:
        raise ValueError(f"a message of {length} bytes")
    return _read(connection, length)


def receive(connection: socket.socket, limit: int = MAX_MESSAGE_BYTES) -> Message:
    message = json.loads(receive_body(connection, limit))
    if not isinstance(message, dict):
        raise ValueError("a message that is not an object")
    return message


def _read(connection: socket.socket, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        chunk = connection.recv(min(count - len(data), 1 << 20))
        if not chunk:
            raise ConnectionResetError("the connection closed")
        data += chunk
    return bytes(data)
