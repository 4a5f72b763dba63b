"""The real daemon, with clients that misbehave."""

import contextlib
import gzip
import itertools
import json
import signal
import socket
from pathlib import Path
from urllib.parse import urlencode

import psutil
import pytest

from stepwatch import protocol
from stepwatch.daemon import messages
from stepwatch.daemon.ingest.analyser_main import MAX_ANALYSIS_BYTES
from tests.support.agents import (
    ask,
    connect,
    hello,
    judged,
    receive,
    recorded_window,
    report,
    send_window,
    step_until,
    window,
)
from tests.support.http_clients import bearer, fetch
from tests.support.processes import Node, new_node
from tests.support.servers.prometheus import check_metrics


@pytest.fixture(scope="module")
def daemon():
    with new_node() as node:
        daemon = node.serve(max_workloads=16, keep_ended="1s", max_trace_size="8MB")
        yield daemon
        assert "Traceback" not in daemon.stop()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "too_large"),
        (protocol.frame(b"\xff\xfe"), "bad_message"),
        (protocol.frame(b"[" * 100_000), "bad_message"),
        (protocol.frame(b'{"type": "hello", "version": 1, "name": "x", "rank": -1}'), "bad_message"),
        (protocol.frame(b'{"type": "from_the_future"}'), "bad_message"),
        (protocol.frame(b'{"type": "hello", "version": 1, "name": "\\ud800"}'), "bad_message"),
        (protocol.frame(b""), "bad_message"),
        (b"\xff" * 4, "too_large"),
    ],
    ids=["http", "binary", "nested", "negative", "unknown", "surrogate", "empty", "endless"],
)
def test_garbage_is_refused_with_a_reason(daemon, data, reason):
    with connect(daemon) as connection:
        connection.sendall(data)
        assert receive(connection, "error")["reason"] == reason


def test_a_later_agents_messages_and_fields_are_passed_over(daemon):
    with connect(daemon, hello("later", colour=1), {"type": "from_the_future"}, report(7, colour=2)):
        daemon.wait_for(lambda: daemon.workload("later").get("steps") == 7)


def test_names_stay_text(daemon):
    name = 'a"b\\c\n<script>\x1b[2J'
    sections = {name: [1, 1], name.replace("\n", "\r"): [1, 1]}
    with connect(daemon, hello(name), report(7, sections=sections)):
        shown = 'a"b\\c?<script>?[2J'
        daemon.wait_for(lambda: daemon.value("stepwatch_section_calls_total", workload=shown, section=shown))
        assert check_metrics(daemon.scrape()) == ""
        assert "\x1b" not in daemon.output


def test_hostile_names_stay_text_in_pages_json_the_log_and_a_terminal(daemon):
    name = '"><img src=x>\n2030-01-01 forged\x1b[2J'
    site = {"file": name, "line": 1, "function": name}
    facts = {"device": "cpu", "device_name": name, "torch_version": name, "peer_group": name}
    shown = messages.clean(name)

    def hostile(steps):
        message = report(steps, facts=facts, stack=[site], sections={name: [1, 1]})
        message["timed"]["input"]["site"] = site
        return message

    def has_verdict():
        return daemon.value("stepwatch_verdict_info", workload=shown, cause="input")

    with connect(daemon, hello(name)) as connection:
        step_until(daemon, connection, map(hostile, itertools.count(10, 10)), has_verdict)
        protocol.send(connection, window(outcome="failed", detail=name))
        send_window(connection, recorded_window()[1].replace(b"elementwise", json.dumps(name)[1:-1].encode()))
        windows = judged(daemon, shown, 2)
        address = "/workload?" + urlencode({"owner": daemon.workload(shown)["owner"], "name": shown})
        for path in ("/", address, *(f"/windows/{each['id']}" for each in windows)):
            page = fetch(daemon.url, path, bearer(daemon)).body
            assert b"&lt;img src=x" in page and b"<img src=x" not in page, path
        document = json.loads(fetch(daemon.url, "/api/v1/status", bearer(daemon)).body)
        assert shown in [workload["name"] for workload in document["workloads"]]
        assert check_metrics(daemon.scrape()) == ""
        terminal = Node(Path(daemon.socket).parent).command("status").stdout
    for text in (daemon.output, terminal):
        assert "<img src=x>" in text and "\n2030" not in text and "\x1b" not in text


def test_endless_new_names_in_reports_add_neither_series_nor_memory(daemon):
    process = psutil.Process(daemon.pid)
    memory = process.memory_info().rss

    def renamed(steps):
        sections = {f"{steps}-{number}": [1, 1] for number in range(2 * protocol.MAX_SECTIONS)}
        message = report(steps, sections=sections, obstacle="x" * (1 + steps % 30))
        message["timed"]["input"]["site"]["file"] = "a" * 200_000 + f"/{min(steps, 90)}.py"
        message["timer_seconds"][f"timer-{steps}"] = 1
        return message

    def has_last_name():
        return daemon.value("stepwatch_verdict_info", workload="names", where="90.py:41")

    reports = map(renamed, itertools.count(1))
    with connect(daemon, hello("names")) as connection:
        for message in itertools.islice(reports, 90):
            protocol.send(connection, message)
        daemon.wait_for(lambda: daemon.value("stepwatch_steps_total", workload="names") == 90)
        step_until(daemon, connection, reports, has_last_name)
        assert daemon.scrape().count('workload="names"') < 4 * protocol.MAX_SECTIONS + 100
        assert process.memory_info().rss - memory < 8e6
        too_many = next(reports)
        too_many["sections"]["one more"] = [1, 1]
        protocol.send(connection, too_many)
        assert receive(connection, "error")["reason"] == "bad_message"


def test_neither_a_compression_bomb_nor_huge_names_reach_the_daemons_memory(daemon):
    bomb = gzip.compress(b" " * (1 << 24)) * 256  # 4 GiB
    huge = recorded_window()[1].replace(b'"kernel", "name": "', b'"kernel", "name": "' + b"k" * 2_000_000, 1)
    with connect(daemon, hello("bomb")) as connection:
        for trace in (bomb, huge):
            send_window(connection, trace)
        first, second = judged(daemon, "bomb", 2)
    assert (first["outcome"], "no traceEvents" in first["detail"]) == ("failed", True)
    stored = ask(daemon, {"type": "stored_window", "id": second["id"]})
    assert len(huge) > len(recorded_window()[1]) and len(json.dumps(stored)) < MAX_ANALYSIS_BYTES


def test_an_agent_that_never_reads_is_still_heard(daemon):
    with connect(daemon, hello("deaf")) as connection:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RD)
        protocol.send(connection, window(outcome="skipped"))  # which the daemon answers
        protocol.send(connection, report(7))
        daemon.wait_for(lambda: daemon.workload("deaf").get("steps") == 7)


def test_a_message_is_parsed_once(monkeypatch):
    monkeypatch.delattr(messages.msgspec.json, "decode")
    assert messages.decode(protocol.encode(report(7))).steps == 7


def test_absurd_totals_harm_no_other_workload(daemon):
    absurd = [
        {"steps": 10**400, "seconds": 1},
        {"steps": 5, "micro_batches": -5, "seconds": 1e308, "input": {"seconds": -1e308, "calls": -1}},
        {"steps": 9, "micro_batches": 10**30, "seconds": 1.1e308, "checkpoint": {"seconds": 1e308}},
    ]
    for timed in absurd:
        with connect(daemon, hello("absurd"), report(1), report(2, timed=timed)) as connection:
            assert receive(connection, "error")["reason"] == "bad_message"
    assert daemon.value("stepwatch_errors_total", part="scheduler") == 0


def test_bad_traces_are_counted_and_leave_no_files(daemon):
    def outcomes():
        return [(each["outcome"], each["detail"]) for each in daemon.workload("traces").get("windows", ())]

    record = json.dumps({"first_step": 8, "marks_ns": [1, 2]}).encode()
    with connect(daemon, hello("traces")) as connection:
        for trace in (b"", b'{"traceEvents": [{"ph"', b'SQLite format 3\0{"traceEvents": []}'):
            protocol.send(connection, window(record_bytes=len(record), trace_bytes=len(trace)))
            connection.sendall(record + trace)
        daemon.wait_for(lambda: len(outcomes()) == 3, "three windows")
        assert all(outcome == "failed" and detail for outcome, detail in outcomes())
        daemon.wait_for(lambda: daemon.value("stepwatch_windows_off", reason="repeated_failures"))
        protocol.send(connection, window(trace_bytes=9_000_000))
        assert receive(connection, "error")["reason"] == "too_large"
    with connect(daemon, hello("half"), window(trace_bytes=1000)) as connection:
        connection.sendall(b"{")
    daemon.wait_for(lambda: "the trace did not arrive" in daemon.output)
    daemon.wait_for(lambda: not list(Path(daemon.socket).parent.glob("state/incoming/*")))


def test_a_thousand_short_jobs_leave_nothing_behind(daemon):
    def series():
        return len(daemon.samples("stepwatch_steps_total"))

    daemon.wait_for(lambda: series() == 0, "earlier workloads to expire")
    process = psutil.Process(daemon.pid)
    descriptors, memory = process.num_fds(), process.memory_info().rss
    for number in range(1000):
        with connect(daemon, hello(f"job-{number}"), report(5), report(9)) as connection:
            receive(connection, "settings")
        if number % 100 == 0:
            assert series() <= 16
    daemon.wait_for(lambda: series() == 0 and process.num_fds() <= descriptors, "the series to expire")
    assert "job-" not in daemon.scrape()
    assert process.memory_info().rss - memory < 8e6


@pytest.mark.parametrize("greeted", [False, True])
def test_the_last_report_of_a_job_that_has_already_gone_is_read(daemon, greeted):
    name = f"gone-{greeted}"
    if greeted:
        connection = connect(daemon, hello(name))
        connection.recv(1, socket.MSG_PEEK)  # left unread, so that closing resets the connection
    daemon.popen.send_signal(signal.SIGSTOP)
    try:
        with connection if greeted else connect(daemon, hello(name)) as connection:
            for steps in range(1, 11):
                protocol.send(connection, report(steps))
    finally:
        daemon.popen.send_signal(signal.SIGCONT)
    daemon.wait_for(lambda: daemon.workload(name).get("steps") == 10, "its last report", timeout=10)
