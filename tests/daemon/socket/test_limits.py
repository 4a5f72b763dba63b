"""The real daemon, with users who want more than their own."""

import asyncio
import contextlib
import os
import resource
import select
import signal
import socket
from pathlib import Path

import psutil
import pytest

from stepwatch import protocol
from stepwatch.daemon import limits
from stepwatch.daemon.host import tenants
from stepwatch.daemon.host.tenants import Peer, Tenant, identify
from stepwatch.daemon.ingest.analyser import Analyser
from stepwatch.daemon.limits import HTTP_CONNECTIONS
from stepwatch.daemon.messages import Hello, decode
from stepwatch.daemon.settings import load
from stepwatch.daemon.workloads.registry import Workloads
from stepwatch.exporters.prometheus import SnapshotCollector
from tests.support.agents import ask, connect, hello, judged, receive, report, send_window, window
from tests.support.hardware.fake_proc import FakeProc
from tests.support.http_clients import address_of
from tests.support.limits import set_limits
from tests.support.node_parts import gpu
from tests.support.processes import calling
from tests.support.tools import require_tool

ALICE, GREEDY, THIRD = 61001, 61002, 61003
STATUS = {"type": "status"}


@pytest.fixture
def held():
    """Keeps connections open until the test ends."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(4096, hard)), hard))
    with contextlib.ExitStack() as stack:
        yield stack.enter_context
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def admitted(daemon, greeting, uid):
    connection = connect(daemon, greeting, uid=uid)
    assert protocol.receive(connection)["type"] == "settings"
    return connection


def test_a_user_cannot_read_trigger_or_pose_as_anothers_workload(node, held):
    daemon = node.serve()
    alice = held(admitted(daemon, hello("train", run="ab", process="cd"), ALICE))
    protocol.send(alice, report(7))
    protocol.send(alice, window(outcome="skipped"))
    (summary,) = judged(daemon, "train")
    question = {"type": "stored_window", "id": summary["id"]}

    assert ask(daemon, question, ALICE)["window"]["workload"] == "train"
    assert ask(daemon, question, GREEDY)["reason"] == "no_window"
    assert ask(daemon, STATUS, GREEDY)["status"]["workloads"] == []
    for name in ("train", None):
        refusal = ask(daemon, {"type": "profile", "workload": name}, GREEDY)
        assert (refusal["reason"], "train" in refusal["message"]) == ("no_workload", False)
    assert ask(daemon, {"type": "pause", "seconds": 1}, GREEDY)["reason"] == "not_allowed"

    claims = {"run": "ab", "process": "cd", "owner": str(ALICE), "uid": ALICE, "tenant": f"{ALICE}:"}
    impostor = held(admitted(daemon, hello("train", **claims), GREEDY))
    protocol.send(impostor, report(99))
    for _ in range(3):
        protocol.send(impostor, window(outcome="failed"))
    daemon.wait_for(lambda: daemon.value("stepwatch_windows_off", reason="repeated_failures"))
    (own,) = ask(daemon, STATUS, ALICE)["status"]["workloads"]
    assert (own["name"], own["owner"], own["steps"], own["windows"]) == ("train", str(ALICE), 7, [summary])
    assert own["windows_off"] != "repeated_failures"

    (run,) = ask(daemon, {"type": "runs"}, GREEDY)["runs"]
    assert run["owner"] == str(GREEDY) and run["id"] != own["run"]
    for wanted in (own["run"], f"{ALICE}/train"):
        question = {"type": "run", "run": wanted, "history": True}
        assert ask(daemon, question, ALICE)["summary"]["windows"][0]["id"] == summary["id"]
        assert ask(daemon, question, GREEDY)["reason"] == "no_run"


def test_an_operator_can_tell_namesakes_apart_and_profile_each(node, held):
    daemon = node.serve(window_interval="1h")
    names = {ALICE: "train", GREEDY: "train", THIRD: f"{GREEDY}/train"}
    for uid in (THIRD, ALICE, GREEDY):
        protocol.send(held(admitted(daemon, hello(names[uid]), uid)), report(7))
    for command in ("status", "top"):
        rows = {line.split()[0] for line in node.command(command).stdout.splitlines() if "/train" in line}
        assert rows >= {f"{uid}/{name}" for uid, name in names.items()}

    def answer(name, uid=None):
        return ask(daemon, {"type": "profile", "workload": name, "timeout": 0.01}, uid)["message"]

    assert answer("train") == f"several workloads are running; choose from: {ALICE}/train, {GREEDY}/train"
    for uid, name in names.items():
        assert answer(f"{uid}/{name}").startswith(f"workload {uid}/{name} rank 0 gave no window")
    assert answer(f"{ALICE}/train", GREEDY) == f"no workload is named {ALICE}/train; choose from: train"
    held(admitted(daemon, hello("train"), None))
    assert answer("train").startswith("workload root/train rank 0 gave no window")


@pytest.mark.parametrize("container", ["", "own", "a" * 64])
def test_root_sees_all_on_the_host_and_beside_the_daemon_and_nowhere_else(monkeypatch, container):
    monkeypatch.setattr(tenants, "own_tenant", lambda: Tenant(997, container))
    everyone = {Tenant(uid, place) for uid in (0, 997, ALICE) for place in ("", container, "b" * 64)}
    operators = {tenant for tenant in everyone if tenant.sees_all}
    assert operators == {Tenant(0), Tenant(0, container), Tenant(997, container)}


def test_a_user_who_only_claims_anothers_device_takes_none_of_its_time():
    def seconds_of_alice(*pids):
        workloads, settings = Workloads(pids_match_drivers=True), load({}, {})
        for pid, uid in enumerate((ALICE, GREEDY), 1):
            workload = workloads.admit(Hello(1, "train"), Peer(Tenant(uid), pid), lambda _: None, 0, settings)
            workload.reported(decode(protocol.encode(report(1, "GPU-a"))), 0, settings)
        workloads.advance([gpu(*pids)], 10, settings)
        return sum(workloads.workloads[0].snapshot(10).state_seconds.values())

    assert (seconds_of_alice(1), seconds_of_alice(1, 2), seconds_of_alice()) == (10, 5, 5)


def test_a_user_gets_half_of_the_workloads(node, held):
    daemon = node.serve(max_workloads=4)
    for number in range(2):
        held(admitted(daemon, hello(f"greedy-{number}"), GREEDY))
    assert ask(daemon, hello("one more"), GREEDY)["reason"] == "too_many_workloads"
    held(admitted(daemon, hello("train"), ALICE))


@pytest.mark.parametrize("limits", ["1024:1024", "256:4096"])
def test_thousands_of_connections_leave_room_for_other_users_and_for_scrapes(node, held, limits):
    # With no deadline, so that only the limit can make room.
    patient = calling(set_limits, {"GREETING_SECONDS": 3600})
    daemon = node.serve(wrapper=[require_tool("prlimit"), f"--nofile={limits}", *patient])
    for _ in range(HTTP_CONNECTIONS):
        held(socket.create_connection(address_of(daemon.url)))
    daemon.popen.send_signal(signal.SIGSTOP)  # so that all come at once
    try:
        flood = [held(connect(daemon, uid=GREEDY)) for _ in range(1000)]
    finally:
        daemon.popen.send_signal(signal.SIGCONT)
    assert receive(flood[-1], "error")["reason"] == "too_many_connections"
    alice = held(admitted(daemon, hello("train"), ALICE))

    for uid in (THIRD, THIRD + 1, THIRD + 2):
        flood = [held(connect(daemon, uid=uid)) for _ in range(300)]
        assert receive(flood[-1], "error")["reason"] == "too_many_connections"
    send_window(alice, b"{}")
    assert "no traceEvents" in judged(daemon, "train")[0]["detail"]  # so the analyser could run
    assert daemon.value("stepwatch_errors_total", part="scheduler") == 0
    assert "Traceback" not in daemon.output and "Too many open files" not in daemon.output


def hurry_on_a_signal(hurried):
    def hurry(*_):
        limits.GREETING_SECONDS = 0.5
        open(hurried, "w").close()

    limits.GREETING_SECONDS = 3600
    signal.signal(signal.SIGUSR1, hurry)


def test_a_client_that_never_reads_its_answer_holds_up_no_other_tenant_and_is_dropped(node, held):
    hurried = node.folder / "hurried"
    daemon = node.serve(wrapper=calling(hurry_on_a_signal, hurried))
    sections = {f"{number:x<100}": [1, 1] for number in range(2 * protocol.MAX_SECTIONS)}
    for number in range(40):  # more than a socket's buffer takes
        held(connect(daemon, hello(f"job-{number}"), report(1, sections=sections)))
    daemon.wait_for(lambda: sum(each["steps"] for each in daemon.status()["workloads"]) == 40)
    process = psutil.Process(daemon.pid)
    descriptors = process.num_fds()

    def unread():
        connection = connect(daemon, STATUS)
        connection.recv(1, socket.MSG_PEEK)
        return connection

    with contextlib.ExitStack() as deaf:
        deaf.enter_context(unread())
        second = deaf.enter_context(connect(daemon, STATUS))
        assert ask(daemon, STATUS, uid=ALICE)["status"]["devices"]
        assert not select.select([second], [], [], 0)[0]  # the daemon holds one answer for a tenant
    daemon.wait_for(lambda: process.num_fds() <= descriptors)

    daemon.popen.send_signal(signal.SIGUSR1)
    daemon.wait_for(hurried.exists)
    hangup = select.poll()
    hangup.register(held(unread()), select.POLLHUP)
    daemon.wait_for(lambda: hangup.poll(0), "the daemon to hang up", timeout=30)


def test_a_users_window_waits_for_one_analysis_of_another_and_not_for_their_queue(node, held):
    daemon = node.serve()
    greedy = held(admitted(daemon, hello("greedy"), GREEDY))
    alice = held(admitted(daemon, hello("train"), ALICE))
    for connection in (*[greedy] * 4, alice):
        send_window(connection, b"{}")
    assert judged(daemon, "train")[0]["id"] < judged(daemon, "greedy", 4)[-1]["id"]


def never_analyse():
    Analyser.analyse = lambda *_, **__: asyncio.Event().wait()


def test_new_connections_bring_no_new_room_for_waiting_windows(node, held):
    daemon = node.serve(max_workloads=6, max_trace_size="1kB", wrapper=calling(never_analyse))
    incoming = node.state_dir / "incoming"

    def leave_window(name, uid, size):
        with admitted(daemon, hello(name), uid) as connection:
            protocol.send(connection, window(record_bytes=size))
            connection.sendall(bytes(size))
            receive(connection, "cancel_window")

    for number in range(9):
        leave_window(f"large-{number}", GREEDY, protocol.MAX_RECORD_BYTES)
    assert "wait for analysis" in judged(daemon, "large-8")[0]["detail"]
    assert len(os.listdir(incoming)) == 8

    for number in range(4):
        leave_window(f"small-{number}", GREEDY, 1)
    with connect(daemon, hello("one more"), window(), uid=GREEDY) as connection:
        assert receive(connection, "error")["reason"] == "too_many_windows"
    leave_window("train", ALICE, protocol.MAX_RECORD_BYTES)
    assert len(os.listdir(incoming)) == 13


def test_a_flood_is_held_back_and_other_users_are_not(node, held):
    # The burst, and then next to nothing.
    daemon = node.serve(wrapper=calling(set_limits, {"MESSAGES_A_SECOND": 0.01, "BURST_SECONDS": 5000}))
    held(connect(daemon, hello("flood"), *map(report, range(1, 101)), uid=GREEDY))
    daemon.wait_for(lambda: daemon.value("stepwatch_steps_total", workload="flood"))
    held(connect(daemon, hello("train"), *map(report, range(1, 41)), uid=ALICE))
    daemon.wait_for(lambda: daemon.value("stepwatch_steps_total", workload="train") == 40)
    assert daemon.value("stepwatch_steps_total", workload="flood") <= 51


def test_long_messages_count_as_several():
    pace = limits.RateLimiter()
    assert pace.charge("small", 100) == 0
    assert pace.charge("large", 3600 * limits.MESSAGES_A_SECOND * limits.BYTES_OF_A_MESSAGE) > 3000


def test_new_containers_and_new_uids_in_a_container_bring_no_new_share(tmp_path):
    proc, own_units = FakeProc(tmp_path), "/user.slice/user-1000.slice/user@1000.service"
    cgroups = [
        f"{own_units}/app.slice/job.scope",
        f"{own_units}/libpod-{'a' * 64}.scope",
        f"{own_units}/libpod-{'b' * 64}.scope",
        f"/system.slice/slurmstepd.scope/job_7/{'c' * 64}",
        f"/system.slice/docker-{'d' * 64}.scope",
        f"/system.slice/docker-{'e' * 64}.scope",
    ]
    for pid, cgroup in enumerate(cgroups, 1):
        proc.add(pid, cgroup)
    proc.add(os.getpid(), cgroups[-1])

    def count(*processes):
        return len({identify(uid, pid, proc.path).tenant.quota_key for uid, pid in processes})

    assert count((1000, 1), (1000, 2), (100999, 3), (1000, 4)) == 1
    assert count((0, 5), (1, 5), (2, 5)) == 1
    assert count((1000, 1), (1001, 1), (1000, 5), (1000, 6), (1001, 6)) == 5


def hold_scrapes(gate):
    def collect(collector, original=SnapshotCollector.collect):
        Path(gate).read_bytes()
        return original(collector)

    SnapshotCollector.collect = collect


def test_idle_http_connections_do_not_push_out_a_scrape_that_is_being_answered(node, held):
    gate = node.folder / "gate"
    os.mkfifo(gate)
    daemon = node.serve(wrapper=calling(hold_scrapes, gate))
    address = address_of(daemon.url)
    scrape = held(socket.create_connection(address, timeout=60))
    scrape.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    with gate.open("wb"):
        idle = [held(socket.create_connection(address, timeout=60)) for _ in range(2 * HTTP_CONNECTIONS)]
        for connection in idle:
            connection.sendall(b"G")  # a silent one is accepted late, and in any order
        with contextlib.suppress(ConnectionResetError):
            assert idle[0].recv(1) == b""
    assert b"stepwatch_device_up" in scrape.makefile("rb").read()
