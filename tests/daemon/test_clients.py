"""The real daemon, with clients that misbehave."""

import json
import signal
import socket
from pathlib import Path

import psutil
import pytest

from stepwatch.agent import wire
from tests.support.agents import connect, hello, receive, report
from tests.support.processes import new_node
from tests.support.prometheus import check_metrics


@pytest.fixture(scope="module")
def daemon():
    with new_node() as node:
        daemon = node.serve(max_workloads=16, keep_ended="1s", max_trace_size="1MB")
        yield daemon
        assert "Traceback" not in daemon.stop()


def window(**fields):
    return {"type": "window", "reason": "scheduled", "first_step": 8, "outcome": "ok", **fields}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "too_large"),
        (wire.frame(b"\xff\xfe"), "bad_message"),
        (wire.frame(b"[" * 100_000), "bad_message"),
        (wire.frame(b'{"type": "hello", "version": 1, "name": "x", "rank": -1}'), "bad_message"),
        (wire.frame(b'{"type": "from_the_future"}'), "bad_message"),
    ],
    ids=["http", "binary", "nested", "negative", "unknown"],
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
            wire.send(connection, window(record_bytes=len(record), trace_bytes=len(trace)))
            connection.sendall(record + trace)
        daemon.wait_for(lambda: len(outcomes()) == 3, "three windows")
        assert all(outcome == "failed" and detail for outcome, detail in outcomes())
        daemon.wait_for(lambda: daemon.value("stepwatch_windows_off", reason="repeated_failures"))
        wire.send(connection, window(trace_bytes=2_000_000))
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
                wire.send(connection, report(steps))
    finally:
        daemon.popen.send_signal(signal.SIGCONT)
    daemon.wait_for(lambda: daemon.workload(name).get("steps") == 10, "its last report", timeout=10)
