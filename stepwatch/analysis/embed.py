"""Joins the agent's record to a raw Kineto export, without decoding the export."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

import msgspec

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.evidence import WindowRecord
from stepwatch.analysis.record import check_record

_OBJECT = re.compile(rb"\s*\{")
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[\s*')
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d{1,20})')


def embed_record(raw_trace: bytes, record: WindowRecord) -> bytes:
    """Adds the record under `stepwatch`, and its steps and ranges as annotations that viewers show."""
    # Readers are chosen by content, and a client's bytes must reach none but Kineto's.
    events = _EVENTS.search(raw_trace) if _OBJECT.match(raw_trace) else None
    closing = raw_trace.rfind(b"}")
    if not events or closing < events.end() or raw_trace[closing + 1 :].strip():
        raise TraceError("the profiler's export is cut off, or has no traceEvents")
    check_record(record)
    base_time = _BASE_TIME.search(raw_trace)
    annotations = list(_annotations(record, int(base_time[1]) if base_time else 0))
    more_follow = annotations and not raw_trace.startswith(b"]", events.end())
    view = memoryview(raw_trace)
    return b"".join(
        (
            view[: events.end()],
            b",\n".join(annotations),
            b",\n" if more_follow else b"",
            view[events.end() : closing],
            # Last, so that it wins over a key of the same name in the export.
            b',\n"stepwatch":',
            msgspec.json.encode(record),
            b"}\n",
        )
    )


def _annotations(record: WindowRecord, base_ns: int) -> Iterator[bytes]:
    for name, start, end in _spans(record):
        event = {
            "ph": "X",
            "cat": "user_annotation",
            "name": name,
            "pid": record.pid,
            "tid": record.thread_id,
            "ts": (start - base_ns) / 1000,
            "dur": (end - start) / 1000,
            "args": {},
        }
        yield msgspec.json.encode(event)


def _spans(record: WindowRecord) -> Iterator[tuple[str, int, int]]:
    marks = record.marks_ns
    for number, (start, end) in enumerate(pairwise(marks), record.first_step):
        yield f"ProfilerStep#{number}", start, end
    for stamp in record.ranges:
        # Viewers need a thread's spans to nest, so a range that crosses a step's edge is cut there.
        first, last = max(0, bisect_right(marks, stamp.start_ns) - 1), bisect_left(marks, stamp.end_ns)
        for start, end in pairwise(marks[first : last + 1]):
            yield stamp.name, max(start, stamp.start_ns), min(end, stamp.end_ns)
