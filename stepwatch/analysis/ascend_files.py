"""Reads what Ascend's profilers write: a folder, one of its files, or the agent's window."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from stepwatch.analysis import ledger
from stepwatch.analysis.analyze import analyze_timeline
from stepwatch.analysis.ascend_events import Event, Events, Window, decode
from stepwatch.analysis.ascend_operators import is_collective
from stepwatch.analysis.ascend_tables import StepTotals, Task, read_step_totals, read_tasks
from stepwatch.analysis.ascend_timeline import build_timeline
from stepwatch.analysis.case import Case
from stepwatch.analysis.costs import divided
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.evidence import JobFacts
from stepwatch.analysis.files import Source
from stepwatch.analysis.results import Analysis, Cost, Costs
from stepwatch.analysis.tables import decoded
from stepwatch.analysis.timeline import Timeline
from stepwatch.analysis.verdict import reach_verdict

T = TypeVar("T")

_OUTPUT_FOLDERS = ("", "ASCEND_PROFILER_OUTPUT/", "mindstudio_profiler_output/")
_NOT_PARSED = (
    "the profile has not been parsed: run torch_npu.profiler.profiler.analyse on it, "
    "or `msprof --export=on --output=FOLDER`"
)
_WHOLE_TABLE_SHARE = 0.95


def read(source: Source) -> Timeline | Analysis:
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


def _read_folder(source: Source) -> Timeline | Analysis:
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
        return _judged_by_totals(timeline, totals, _computing_seconds(tasks) / totals.computing)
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


def _judged_by_totals(timeline: Timeline, totals: StepTotals, listed_ratio: float) -> Analysis:
    """The kernel table has been cut short, and its missing rows must not pass for idle time."""
    busy, communicating = totals.computing + totals.communicating, totals.communicating + totals.overlapped
    lost = {"communication": Cost(totals.communicating), "unknown": Cost(totals.free)}
    whole = Costs(on_cpu=False, seconds=busy + totals.free, compute_seconds=totals.computing, lost=lost)
    costs = divided(whole, totals.steps)
    note = (
        f"The kernel table holds only {listed_ratio:.0%} of the compute time, "
        "so the ledger is that of step_trace_time.csv, in which idle time has no cause."
    )
    verdict = reach_verdict(
        ledger.as_measured(costs), Case(JobFacts(device="npu"), None, None, costs), [note]
    )
    return replace(
        analyze_timeline(timeline),
        steps=totals.steps,
        step_seconds=costs.seconds,
        step_durations=(),
        busy_seconds=busy,
        idle_seconds=totals.free,
        communication_overlap_ratio=totals.overlapped / communicating if communicating else None,
        cause=verdict.cause,
        # The usual evidence counts the collectives, which the totals do not.
        findings=tuple(replace(each, evidence="By step_trace_time.csv.") for each in verdict.findings),
        ledger=verdict.ledger,
        notes=verdict.notes,
        defect=None,
        costs=costs,
    )
