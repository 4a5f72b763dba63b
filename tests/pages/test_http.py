"""The token, and clients that are slow, many or wrong."""

import contextlib
import gzip
import json
import os
import socket
import stat
import sys
from pathlib import Path

import psutil
import pytest

from stepwatch.daemon.store import Store
from stepwatch.daemon.web_connections import MAX_CONNECTIONS, MAX_HEAD_BYTES
from tests.pages.clients import address_of, bearer, fetch, link_of
from tests.pages.windows import stored
from tests.support.processes import new_node
from tests.support.waiting import wait_for

GUARDED = (
    "/",
    "/workload?owner=a&name=b",
    "/windows/1",
    "/windows/1/trace",
    "/api/v1/status",
    "/api/v1/windows/1",
)


@pytest.fixture(scope="module")
def daemon():
    with new_node() as node:
        yield node.serve()


@pytest.mark.parametrize("path", GUARDED)
def test_all_but_metrics_and_health_need_the_token(daemon, path):
    wrong = ({}, {"Authorization": "Bearer"}, {"Authorization": "Bearer wröng"}, {"Cookie": "stepwatch=1"})
    for headers in wrong:
        assert fetch(daemon.url, path, headers).status == 401
    assert fetch(daemon.url, f"{path}{'&' if '?' in path else '?'}token=").status == 401
    assert fetch(daemon.url, path, bearer(daemon)).status == (200 if path in ("/", "/api/v1/status") else 404)


def test_metrics_and_health_are_open(daemon):
    assert fetch(daemon.url, "/healthz").body == b"ok\n"
    assert b"stepwatch_device_up" in gzip.decompress(
        fetch(daemon.url, "/metrics", {"Accept-Encoding": "gzip"}).body
    )


def test_the_link_trades_its_token_for_a_cookie(daemon):
    token = link_of(daemon).partition("token=")[2]
    answer = fetch(daemon.url, f"/workload?owner=a&token={token}&name=b%0D%0Ac")
    cookie = answer.getheader("Set-Cookie")

    assert (answer.status, answer.getheader("Location")) == (303, "./workload?owner=a&name=b%0D%0Ac")
    assert "HttpOnly" in cookie and token not in cookie
    page = fetch(daemon.url, "/", {"Cookie": f"other=1; {cookie.partition(';')[0]}"})
    assert page.status == 200
    policy = page.getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_the_made_token_is_private_and_outlives_the_daemon(node):
    first = node.serve()
    headers = bearer(first)
    first.stop()

    assert stat.S_IMODE((node.state_dir / "token").stat().st_mode) == 0o600
    assert json.loads(fetch(node.serve().url, "/api/v1/status", headers).body)["devices"]


def test_an_operators_token_stays_out_of_the_log_and_jinja_out_of_scrapes(node):
    token_file = node.script("the operator's own\n", "token")
    daemon = node.serve(token_file=token_file)

    def has_jinja():  # it brings MarkupSafe's extension module
        return "markupsafe" in Path(f"/proc/{daemon.pid}/maps").read_text()

    daemon.scrape()
    assert not has_jinja()
    assert fetch(daemon.url, "/?token=the+operator%27s+own").status == 303
    assert fetch(daemon.url, "/", {"Authorization": "Bearer the operator's own"}).status == 200
    assert has_jinja()
    log = daemon.stop()
    assert str(token_file) in log and "operator" not in log
    assert not (node.state_dir / "token").exists()


@pytest.mark.parametrize("content", [None, "\n"])
def test_a_missing_or_empty_token_file_gets_one_line(node, content):
    token_file = node.folder / "token" if content is None else node.script(content, "token")

    result = node.command("serve", "--listen=127.0.0.1:0", "--state-dir=state", f"--token-file={token_file}")

    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert str(token_file) in result.stderr


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}", 405),
        (b"GET /" + b"a" * MAX_HEAD_BYTES + b" HTTP/1.1\r\n\r\n", 431),
        (b"GET /windows/../token HTTP/1.1\r\n\r\n", 404),
        (b"GET /windows/" + b"9" * 30 + b" HTTP/1.0\n\n", 404),
    ],
    ids=["garbage", "post", "oversized", "dots", "huge id"],
)
def test_a_bad_request_gets_one_line(daemon, request_bytes, status):
    with socket.create_connection(address_of(daemon.url), timeout=90) as client:
        client.sendall(request_bytes)
        head, _, body = client.makefile("rb").read().partition(b"\r\n\r\n")

    assert (int(head.split()[1]), body.count(b"\n")) == (status, 1)


def test_slow_clients_hold_no_thread_and_do_not_keep_a_scrape_waiting(node):
    trace = os.urandom(16 << 20)  # more than a socket's buffers take
    with contextlib.closing(Store(node.state_dir)) as store:
        (node.folder / "trace").write_bytes(trace)
        store.add(stored(trace=str(node.folder / "trace")))
    # With their deadline out of the way, a scrape that waited for these clients would never be answered.
    patient = "from stepwatch.daemon import web_connections as w; w.CLIENT_TIMEOUT_SECONDS = 3600"
    start = f"{patient}; import sys; from stepwatch.cli import main; del sys.argv[1:4]; main()"
    daemon = node.serve(wrapper=[sys.executable, "-c", start])
    download = f"GET /windows/1/trace HTTP/1.1\r\nAuthorization: {bearer(daemon)['Authorization']}\r\n\r\n"
    process = psutil.Process(daemon.pid)
    threads, descriptors = process.num_threads(), process.num_fds()

    with contextlib.ExitStack() as clients:
        for number in range(4 * MAX_CONNECTIONS):
            client = clients.enter_context(socket.create_connection(address_of(daemon.url), timeout=90))
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost: " if number % 16 else download.encode())

        assert "stepwatch_device_up" in daemon.scrape()
        assert fetch(daemon.url, "/windows/1/trace", bearer(daemon)).body == trace
        assert process.num_threads() < threads + 16
        assert process.num_fds() < descriptors + 2 * MAX_CONNECTIONS  # a download holds its file too
    wait_for(lambda: process.num_fds() <= descriptors + 2, "the connections to close")
    assert "Traceback" not in daemon.stop()
