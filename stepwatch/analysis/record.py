"""Puts what the agent noted during a window onto the timeline."""

from itertools import pairwise

from msgspec import Struct
from msgspec.structs import asdict

from stepwatch.analysis.blame import blamed_site
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.evidence import WindowRecord
from stepwatch.analysis.timeline import Span, Timeline, outermost_first

# Nothing that is measured lies outside these, and ratios of what lies inside stay finite.
_SMALLEST, _LARGEST = 1e-30, 2**63


def apply_record(record: WindowRecord, timeline: Timeline) -> None:
    """The record replaces the trace's own steps and ranges, which are copies of it made for viewers."""
    check_record(record)
    origin, thread = timeline.origin_ns, record.thread_id
    timeline.record = record
    timeline.training_thread = thread
    timeline.rank = record.facts.rank
    timeline.device_name = timeline.device_name or record.facts.device_name
    timeline.steps = [
        Span(start - origin, end - origin, record.unit, thread, "step")
        for start, end in pairwise(record.marks_ns)
    ]
    ranges = (
        Span(stamp.start_ns - origin, stamp.end_ns - origin, stamp.name, thread, stamp.kind)
        for stamp in record.ranges
        if stamp.end_ns >= stamp.start_ns
    )
    timeline.ranges = sorted(ranges, key=outermost_first)
    sites = [blamed_site([record.frames[index] for index in stack]) for stack in record.stacks]
    timeline.samples = [(time - origin, sites[stack]) for time, stack in sorted(record.samples)]


def check_record(record: WindowRecord) -> None:
    if len(record.marks_ns) < 2 or any(end <= start for start, end in pairwise(record.marks_ns)):
        raise TraceError("the stepwatch record needs two or more marks, in rising order")
    frames_exist = all(0 <= index < len(record.frames) for stack in record.stacks for index in stack)
    if not frames_exist or not all(0 <= stack < len(record.stacks) for _, stack in record.samples):
        raise TraceError("the stepwatch record refers to a frame or stack that it does not hold")
    if not (record.marks_ns[0] >= 0 and record.marks_ns[-1] < _LARGEST):
        raise TraceError("the stepwatch record's marks are no Unix times")
    _check_numbers(record)


def _check_numbers(part: Struct, prefix: str = "") -> None:
    for name, value in asdict(part).items():
        if isinstance(value, Struct):
            _check_numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float) and value and not _SMALLEST <= value < _LARGEST:
            raise TraceError(f"the stepwatch record's {prefix}{name} is out of range")
