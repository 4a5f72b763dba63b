"""What the daemon takes from an agent, through its workload to the scrape, the JSON and the pages."""

import json
from collections.abc import Iterator
from functools import cache

import msgspec

from fuzz import checks, trace_seeds
from fuzz.mutations import mutate_json, to_json
from fuzz.target import Target, written
from fuzz.targets.traces import analysed
from stepwatch import protocol
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.window_record import embed_record
from stepwatch.analysis.runs.summary import summary_of
from stepwatch.cli.runs.text import print_summary
from stepwatch.cli.status import print_status
from stepwatch.daemon import messages, settings
from stepwatch.daemon.host.tenants import Peer, Tenant
from stepwatch.daemon.runs.recorder import Recorder
from stepwatch.daemon.workloads.registry import Refused, Workloads
from stepwatch.exporters.pages import site
from stepwatch.exporters.pages.reports import run_report
from stepwatch.exporters.pages.run import RunPage, Window
from stepwatch.exporters.status import status_document
from stepwatch.records.analysis import Analysis
from stepwatch.records.job import WindowRecord
from stepwatch.records.ranks import RankRecord
from stepwatch.records.runs import RunReport
from stepwatch.records.snapshot import Health, Snapshot, WindowSummary
from tests.dashboards.snapshots import gpu
from tests.support import agents
from tests.support.servers.prometheus import render

SETTINGS = settings.load({"verdict_span": "4s", "stall_after": "3s", "top_kernels": 3}, {})
DEVICE = gpu()
REPORT_SECONDS = 2.0


class _Sent(msgspec.Struct):
    record: WindowRecord
    trace: msgspec.Raw


class _Connection:
    """One agent, on a clock that moves with its messages. Each window of its gets the same analysis."""

    def __init__(self, hello: messages.Hello, analysis: Analysis, picture: bytes | None) -> None:
        self._now, self._analysis, self._picture = 0.0, analysis, picture
        self._workloads = Workloads(pids_match_drivers=False)
        self._trainer = self._workloads.admit(hello, Peer(Tenant(0), None), _check_order, 0.0, SETTINGS)
        self._recorder = Recorder(self._trainer)

    def take(self, message: messages.Message | None) -> None:
        self._now += REPORT_SECONDS
        if isinstance(message, messages.Report):
            self._trainer.reported(message, self._now, SETTINGS)
        elif isinstance(message, messages.WindowClosed):
            self._trainer.window_closed(message, self._now)
            kept = {
                name: getattr(message, name) for name in ("first_step", "reason", "outcome", "cost_seconds")
            }
            summary = WindowSummary(id=1, closed_at=1e9, detail=messages.clean(message.detail), **kept)
            self._trainer.window_judged(summary, self._analysis, SETTINGS)
        self._workloads.advance([DEVICE], self._now, SETTINGS)
        self._recorder.advance(self._now, 1.0)
        self._trainer.steer(self._now, SETTINGS)
        workload = self._trainer.snapshot(self._now)
        checks.check_numbers(msgspec.structs.replace(workload, latest_analysis=None))
        checks.check_ledger(workload.verdict.ledger)

    def check_outputs(self, data: bytes) -> None:
        workload = self._trainer.snapshot(self._now)
        health = Health(version="0", started_at=0.0, overhead_budget=0.001)
        snapshot = Snapshot(
            taken_at=0, health=health, devices=(DEVICE,), workloads=(workload,), top_kernels=3
        )
        checks.check_exposition(render(snapshot))
        status = json.loads(msgspec.json.encode(status_document(snapshot, with_processes=True)))
        checks.check_printed(lambda: print_status(status), data)
        names = workload.owner, workload.name
        windows = [Window(*names, 0, summary, self._analysis, True) for summary in workload.windows[-1:]]
        checks.check_page(site.overview(snapshot, []), data)
        page = RunPage(None, [workload], windows=windows)
        checks.check_page(site.run(page, "./"), data)
        page.lost_time().folded_text().encode()
        for window in windows:
            checks.check_page(site.window(window, self._picture), data)
        self._check_run(data)

    def _check_run(self, data: bytes) -> None:
        self._trainer.end(self._now, hung_up=True)
        self._workloads.advance([DEVICE], self._now, SETTINGS)
        self._recorder.advance(self._now, 1.0)
        record, stacks, minutes = self._recorder.update()
        stored = msgspec.json.decode(msgspec.json.encode(record), type=RankRecord)
        report = RunReport(summary_of([stored], "run"), tuple(minutes), tuple(stacks))
        checks.check_ledger(report.summary.ledger)
        checks.check_printed(lambda: print_summary(report.summary), data)
        checks.check_page(run_report(report), data)


def _check_order(message: protocol.Message) -> None:
    checks.check_numbers(message)
    protocol.encode(message)


def _decoded(data: bytes) -> Iterator[messages.Message | None]:
    """Of a JSON list of messages, or of one alone. A bad one ends the connection."""
    try:
        bodies = [bytes(body) for body in msgspec.json.decode(data, type=list[msgspec.Raw])]
    except (ValueError, msgspec.MsgspecError, RecursionError):
        bodies = [data]
    for body in bodies:
        try:
            yield messages.decode(body)
        except ValueError:
            return


def _converse(conversation: bytes, found: tuple[Analysis, bytes | None], source: bytes) -> None:
    incoming = _decoded(conversation)
    if not isinstance(hello := next(incoming, None), messages.Hello):
        return
    try:
        connection = _Connection(hello, *found)
        for message in incoming:
            connection.take(message)
    except Refused:
        return
    connection.check_outputs(source)


def _analysed_window(data: bytes) -> tuple[Analysis, bytes | None] | None:
    try:
        sent = msgspec.json.decode(data, type=_Sent)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return None
    try:
        return analysed(written("window.json", embed_record(bytes(sent.trace), sent.record)))
    except TraceError as error:
        checks.check_message(error)
        return None


@cache
def usual_window() -> tuple[Analysis, bytes | None]:
    return _analysed_window(next(trace_seeds.sent_windows()))


def check_messages(data: bytes) -> None:
    _converse(data, usual_window(), data)


def check_window(data: bytes) -> None:
    if found := _analysed_window(data):
        _converse(_conversation(None if found[0].device_name == "CPU" else DEVICE.uuid), found, data)


@cache
def _conversation(device: str | None, steps: tuple[int, ...] = (20, 40, 60, 80)) -> bytes:
    more = {
        "baseline": 1,
        "milestones": {"first_step": 99.0, "checkpoint": 101.0, "checkpoint_steps": 20}
        | {"parts": [[number, 99.0, 101.0, 20, agents.report(20)["timed"]] for number in (1, 2)]},
        "exit": {"status": 1, "error": "KeyError", "site": {"file": "train.py", "line": 8, "function": "f"}},
        "between_steps_seconds": 0.5,
        "always_on_seconds": 0.001,
        "window_seconds": 0.01,
        "sections": {"forward": [0.5, 20], "loss": [0.1, 20]},
        "stack": [{"file": "/srv/train.py", "line": 7, "function": "main"}],
        "facts": {"device": "cuda" if device else "cpu", "loader_workers": 0, "batch_size": 8, "tf32": False}
        | {"device_name": "H100", "torch_version": "2.13", "world_size": 2, "peer_group": "0a"},
        **dict.fromkeys(("idle", "handover", "window_open"), False),
    }
    costs = dict.fromkeys(("pace_seconds", "start_seconds", "stop_seconds", "slowdown_seconds"), 0.01)
    window = {
        "type": "window",
        "reason": "first",
        "first_step": 40,
        "outcome": "ok",
        "detail": "",
        "units": 3,
    }
    reports = [agents.report(count, device, wall=_wall(at), **more) for at, count in enumerate(steps)]
    launch = {"age": 5.0, "attempt": 2, "script": "/srv/train.py", "scheduler": {"slurm_job": "81"}}
    hello = agents.hello("train", rank=1, world_size=2, pid=7, run="0a", **launch)
    return to_json([hello, *reports[:2], window | costs, *reports[2:]])


def _wall(number: int) -> protocol.Message:
    """Half steady steps, and half a checkpoint."""
    since = 100 + number * REPORT_SECONDS
    until = since + REPORT_SECONDS
    return {
        "clock": until,
        "started": 95.0,
        "since": since,
        "settled": until,
        "is_first": not number,
        "steady": [[since, since + 1, False]],
        "frames": [["/lib/torch/serialization.py", 9, "save", "torch"], ["/srv/train.py", 7, "main", "user"]],
        "stacks": [["", [0, 1]], ["forward", [1]]],
        "samples": [[since + 0.5, 1.0, 1, "python", False], [since + 1.5, 1.0, 0, "waiting", False]],
    }


def conversations() -> Iterator[bytes]:
    yield _conversation(DEVICE.uuid)
    yield _conversation(None)
    yield _conversation(DEVICE.uuid, (20, *[40] * 8))  # which stalls
    yield _conversation(DEVICE.uuid, tuple(range(40, 640, 40)))
    yield to_json([{"type": "profile", "workload": "train", "rank": 0, "steps": 3, "timeout": 1.5}])


TARGETS = {
    "wire_to_daemon": Target(check_messages, conversations, mutate_json),
    "window": Target(check_window, trace_seeds.sent_windows, mutate_json),
}
