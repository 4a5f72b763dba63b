"""From py-spy's trace to each thread's stacks over time. The process chose every name in it."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

import msgspec

from stepwatch.agent.frameworks import FRAMEWORKS
from stepwatch.agent.imports import WRAPPER_FILE
from stepwatch.analysis.wall.stacks import stack_from
from stepwatch.daemon.messages import LONGEST_FILE, LONGEST_FUNCTION
from stepwatch.protocol import MAX_DEPTH
from stepwatch.records.job import Frame
from stepwatch.records.wall import Stack

_ORIGINS: dict[Literal["torch", "library", "stdlib"], re.Pattern[str]] = {
    "torch": re.compile(
        rf"-packages/({'|'.join(FRAMEWORKS)}|jaxlib|torch_npu)/|/torch/(nn|autograd|optim|utils|cuda|_\w+)/"
        r"|torchinductor_|<eval_with_key>|<torch_"
    ),
    "library": re.compile(r"/(site|dist)-packages/"),
    "stdlib": re.compile(r"/lib(64)?/python3\.\d+t?/|^<frozen |/bin/[^/.]+$"),
}
_MIDDLE = slice(MAX_DEPTH // 2, 1 - MAX_DEPTH // 2)


class _Place(msgspec.Struct):
    filename: str = ""
    line: int | None = None


class _Event(msgspec.Struct):
    name: str
    ph: str
    tid: int
    ts: int  # the same for all events of one sample
    args: _Place


class Stay(NamedTuple):
    """In seconds from the recording's start. A sample saw the stack at `start`, and another at `end`."""

    start: float
    end: float
    stack: Stack


class Thread(NamedTuple):
    native_id: int | None  # in its own PID namespace
    is_main: bool
    stays: list[Stay]


def threads_in(trace: bytes) -> list[Thread]:
    by_thread = defaultdict[int, list[_Event]](list)
    for event in msgspec.json.decode(trace or b"[]", type=list[_Event]):
        by_thread[event.tid].append(event)
    threads = [_thread(events) for events in by_thread.values()]
    return [thread for thread in threads if thread.stays]


def _thread(events: list[_Event]) -> Thread:
    """The outermost frame is py-spy's own, and names the thread."""
    open_frames: list[Frame | None] = []
    stays = []
    for event, following in pairwise(events):
        if event.ph == "B":
            open_frames.append(_frame(event.args.filename, event.args.line or 0, event.name))
        else:
            del open_frames[-1:]
        if following.ts > event.ts and (frames := [frame for frame in reversed(open_frames) if frame]):
            if len(frames) > MAX_DEPTH:  # a deep stack loses its middle, but not the line to blame
                frames[_MIDDLE] = [frame for frame in frames[_MIDDLE] if frame.origin == "user"][:1]
            stays.append(Stay(event.ts / 1e6, following.ts / 1e6, stack_from(tuple(frames))))
    named = re.match(r"thread \(([0-9]{1,9})\)", events[0].name)
    return Thread(int(named[1]) if named else None, events[0].name.endswith(": MainThread"), stays)


@lru_cache(maxsize=4096)
def _frame(file: str, line: int, function: str) -> Frame | None:
    if not file or "/stepwatch/agent/" in file or file.startswith(WRAPPER_FILE):
        return None
    origin = next((name for name, pattern in _ORIGINS.items() if pattern.search(file)), None)
    return Frame(file[-LONGEST_FILE:], max(0, line), function[:LONGEST_FUNCTION], origin or "user")


def feeding_thread(threads: list[Thread], pid: int) -> Thread | None:
    """The one that runs a model, or else the main one, unless that only waits for another."""

    def rank(thread: Thread) -> tuple[bool, ...]:
        stacks, is_main = [stay.stack for stay in thread.stays], thread.is_main or thread.native_id == pid
        only_joins = all(stack.frames[0].file.endswith("threading.py") for stack in stacks)
        is_own = any(frame.origin == "user" for stack in stacks for frame in stack.frames)
        runs_model = any(stack.in_model or stack.trains for stack in stacks)
        return runs_model, is_main and not only_joins, is_own and not only_joins, is_main

    return max(threads, key=rank, default=None)
