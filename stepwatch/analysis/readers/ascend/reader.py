"""Reads what Ascend's profilers write: a folder, one of its files, or the agent's window."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.ascend.events import Event, Events, Window, decode
from stepwatch.analysis.readers.ascend.operators import is_collective
from stepwatch.analysis.readers.ascend.tables import Task, read_step_totals, read_tasks
from stepwatch.analysis.readers.ascend.timeline import build_timeline
from stepwatch.analysis.readers.source import Source
from stepwatch.analysis.readers.tables import decoded
from stepwatch.analysis.timeline.model import Timeline

T = TypeVar("T")

_OUTPUT_FOLDERS = ("", "ASCEND_PROFILER_OUTPUT/", "mindstudio_profiler_output/")
_NOT_PARSED = (
    "the profile has not been parsed: run torch_npu.profiler.profiler.analyse on it, "
    "or `msprof --export=on --output=FOLDER`"
)
_WHOLE_TABLE_SHARE = 0.95
_CUT_SHORT = (
    "The kernel table holds only {:.0%} of the compute time, "
    "so the ledger is that of step_trace_time.csv, in which idle time has no cause."
)


def read(source: Source) -> Timeline:
    if os.path.isdir(source.path):
        return _read_folder(source)
    data = source.read()
    source.report("decoding", 0.25)
    if re.match(rb"\s*\{", data):
        window = decode(data, Window)
        return build_timeline(
            read_tasks(window.ascend_kernels), Events(window.trace_events), window.stepwatch
        )
    if re.match(rb"\s*\[\s*\{", data):
        events = _events(data)
        return build_timeline(events.tasks(), events)
    return build_timeline(read_tasks(decoded(data)), Events([]))


def _events(data: bytearray) -> Events:
    return Events(decode(data, list[Event]))


def _read_folder(source: Source) -> Timeline:
    events = _read_file(source, ("trace_view.json", "msprof_[0-9]*[0-9].json"), _events)
    tables = ("kernel_details.csv", "op_summary_[0-9]*.csv")
    tasks = _read_file(source, tables, lambda data: read_tasks(decoded(data)))
    if tasks is None:
        if events is None:
            raise TraceError(_NOT_PARSED)
        tasks = events.tasks()
    timeline = build_timeline(tasks, events or Events([]))
    for path in source.path.glob("profiler_info_*.json"):
        if match := re.fullmatch(r"profiler_info_([0-9]{1,9})", path.stem):
            timeline.rank = int(match[1])
    totals = _read_file(source, ("step_trace_time.csv",), lambda data: read_step_totals(decoded(data)))
    if totals and _computing_seconds(tasks) < _WHOLE_TABLE_SHARE * totals.computing:
        listed = _computing_seconds(tasks) / totals.computing
        timeline.step_totals, timeline.notes = totals, (_CUT_SHORT.format(listed),)
    return timeline


def _read_file(source: Source, names: tuple[str, ...], parse: Callable[[bytearray], T]) -> T | None:
    patterns = (f"{folder}{name}{end}" for folder in _OUTPUT_FOLDERS for name in names for end in ("", ".gz"))
    # Each of msprof's exports adds files that are named by its time, so the last is the latest.
    path: Path | None = max((path for each in patterns for path in source.path.glob(each)), default=None)
    if path is None:
        return None
    try:
        return parse(Source(path, source.max_bytes, source.report).read())
    except TraceError as error:
        raise TraceError(f"{path.name}: {error}") from None


def _computing_seconds(tasks: list[Task]) -> float:
    return sum(task.end - task.start for task in tasks if not is_collective(task)) / 1e9
