"""The bytes of one connection to the socket: frames, and the files that follow a window."""

import asyncio
import contextlib
import functools
import os
import socket
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

from fuzz.framing import framed
from fuzz.mutations import WHOLE, mutate_json, to_json
from fuzz.target import Target, scratch
from fuzz.targets.daemon_side import SETTINGS, usual_window
from stepwatch import protocol
from stepwatch.daemon import limits
from stepwatch.daemon.ingest.analyser import PACKED_TRACE, RAW_TRACE
from stepwatch.daemon.ingest.pipeline import Intake
from stepwatch.daemon.socket.server import Clients
from stepwatch.daemon.store.windows import Store
from stepwatch.daemon.workloads.registry import Workloads
from stepwatch.records.analysis import Analysis
from stepwatch.records.snapshot import Health, Snapshot
from tests.support import agents

_SNAPSHOT = Snapshot(taken_at=0, health=Health(version="0", started_at=0.0, overhead_budget=0.001))


class _SameAnalysis:
    """The target `window` has the analysis itself."""

    async def analyse(self, folder: Path, *_context: object, **_limits: object) -> Analysis:
        (folder / RAW_TRACE).rename(folder / PACKED_TRACE)
        return usual_window()[0]


@functools.cache
def _store() -> Store:
    limits.MESSAGES_A_SECOND = 10**9  # a flood that is held back would pass for a hang
    return Store(scratch("state"))


async def _pause(_seconds: float) -> bool:
    return True


async def _converse(data: bytes) -> bytes:
    loop, errors, faults = asyncio.get_running_loop(), Counter(), []
    loop.set_exception_handler(lambda _, context: faults.append(context.get("exception")))
    intake = Intake(_store(), lambda: SETTINGS, errors)
    intake._analyser = _SameAnalysis()
    workloads = Workloads(pids_match_drivers=False)
    clients = Clients(workloads, intake, _store(), lambda: SETTINGS, lambda: _SNAPSHOT, _pause)
    ours, theirs = socket.socketpair()
    answers = b""
    with ours:
        ours.setblocking(False)
        await loop.connect_accepted_socket(clients.make_protocol, theirs)
        with contextlib.suppress(ConnectionError):
            await loop.sock_sendall(ours, data)
            ours.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionError):
            while chunk := await loop.sock_recv(ours, 1 << 20):
                answers += chunk
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    for fault in faults:
        raise fault
    assert not errors, errors
    assert not os.listdir(scratch("state/incoming")), "a trace was left behind"
    return answers


def check_connection(data: bytes) -> None:
    for answer in _pieces(asyncio.run(_converse(data))):
        assert answer[protocol.HEADER.size :].startswith(b'{"type":'), answer[:100]
    _store().enforce_quota(0)
    _store().expire(trace_seconds=1e-9, history_seconds=1e-9, elapsed=1)


def _pieces(stream: bytes) -> list[bytes]:
    """Whole frames, and the bytes between them."""
    pieces = []
    while stream:
        end = protocol.HEADER.size + int.from_bytes(stream[: protocol.HEADER.size], "big")
        if stream[protocol.HEADER.size :][:1] != b"{" or end > len(stream):
            end = found if (found := stream.find(b"\0\0", 1)) > 0 else len(stream)
        pieces.append(stream[:end])
        stream = stream[end:]
    return pieces


def mutate_stream(data: bytes, random: Random) -> bytes:
    pieces = _pieces(data) or [b""]
    at, action = random.randrange(len(pieces)), random.random()
    body = pieces[at][protocol.HEADER.size :]
    if action < 0.55:
        pieces[at] = protocol.frame(mutate_json(body, random))
    elif action < 0.65:
        length = random.choice((len(body) - 1, len(body) + 1, protocol.MAX_MESSAGE_BYTES, *WHOLE))
        pieces[at] = protocol.HEADER.pack(length % 2**32) + body
    elif action < 0.8:
        other = random.choice(_pieces(random.choice(list(connections()))))
        pieces.insert(at, random.choice((other, random.choice(pieces))))
    elif action < 0.9:
        del pieces[at]
    else:
        return data[: random.randrange(len(data) + 1)]
    return b"".join(pieces)


def connections() -> Iterator[bytes]:
    def frames(*messages: protocol.Message) -> bytes:
        return framed(to_json(messages))

    opening = frames(agents.hello("train", process="0a"), agents.report(20), {"type": "window_opening"})
    for reason in ("first", "triggered", "demand"):
        window = frames(agents.window(reason=reason, record_bytes=6, trace_bytes=5)) + b"record" + b"trace"
        yield opening + window + frames(agents.report(40, leaving=True))
    yield opening + frames(agents.window(outcome="failed", detail="no kernels"), {"type": "later"})
    yield frames({"type": "status"})
    yield frames({"type": "profile", "workload": "train", "rank": 0, "steps": 3, "timeout": 1.5})
    yield frames({"type": "stored_window", "id": 1})
    yield frames({"type": "pause", "seconds": 1.0})


TARGETS = {"connection": Target(check_connection, connections, mutate_stream)}
