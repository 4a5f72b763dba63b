"""The token, and clients that are slow, many or wrong."""

import contextlib
import gzip
import http.client
import json
import os
import socket
import ssl
import stat
from pathlib import Path

import psutil
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_open_metrics
from prometheus_client.parser import text_string_to_metric_families as parse_text

from stepwatch.daemon.limits import HTTP_CONNECTIONS, HTTP_REQUEST_BYTES
from stepwatch.daemon.store.windows import Store
from stepwatch.daemon.web import server
from tests.support.http_clients import address_of, bearer, fetch, link_of
from tests.support.notify_socket import notify_socket
from tests.support.processes import calling, new_node
from tests.support.stored_windows import stored
from tests.support.tools import require_tool
from tests.support.waiting import wait_for

GUARDED = (
    "/",
    "/workload?owner=a&name=b",
    "/runs",
    "/api/v1/runs",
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
    is_list = path in ("/", "/runs", "/api/v1/status", "/api/v1/runs")
    assert fetch(daemon.url, path, bearer(daemon)).status == (200 if is_list else 404)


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


def test_an_operators_token_stays_out_of_the_log(node):
    token_file = node.script("the operator's own\n", "token")
    daemon = node.serve(token_file=token_file)

    assert fetch(daemon.url, "/?token=the+operator%27s+own").status == 303
    assert fetch(daemon.url, "/", {"Authorization": "Bearer the operator's own"}).status == 200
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
        (b"POST /metrics HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}", 405),
        (b"GET /windows/../token HTTP/1.0\r\n\r\n", 404),
        (b"GET /windows/" + b"9" * 30 + b" HTTP/1.0\n\n", 404),
        (b"GET /" + b"a" * HTTP_REQUEST_BYTES + b" HTTP/1.0\r\n\r\n", None),
    ],
    ids=["garbage", "post", "dots", "huge id", "oversized"],
)
def test_a_bad_request_is_refused_and_not_logged(daemon, request_bytes, status):
    log, head = daemon.output, b""
    with socket.create_connection(address_of(daemon.url), timeout=90) as client:
        client.sendall(request_bytes)
        with contextlib.suppress(ConnectionResetError):
            head = client.makefile("rb").read()

    assert (int(head.split()[1]) if head else None) == status
    assert daemon.scrape() and daemon.output == log


def test_one_connection_serves_several_scrapes_in_either_format(daemon):
    accepts = ("text/plain", "application/openmetrics-text; version=1.0.0")
    with contextlib.closing(http.client.HTTPConnection(*address_of(daemon.url), timeout=90)) as connection:
        texts, sockets = [], set()
        for accept in accepts:
            connection.request("GET", "/metrics", headers={"Accept": accept})
            sockets.add(connection.sock)
            answer = connection.getresponse()
            assert answer.getheader("Content-Type").startswith(accept.partition(";")[0])
            texts.append(answer.read().decode())

    def names(families):
        return {sample.name for family in families for sample in family.samples}

    assert len(sockets) == 1
    assert "stepwatch_errors_total" in names(parse_open_metrics(texts[1])) >= names(parse_text(texts[0]))


def certificate(node):
    made = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem", "-subj", "/CN=node"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    node.start([require_tool("openssl"), "req", "-x509", *made, *names]).finish()
    return node.folder / "cert.pem", node.folder / "key.pem"


def test_with_a_certificate_only_https_is_served_and_a_renewal_needs_no_restart(node):
    cert, key = certificate(node)
    with notify_socket(node) as (systemd, environment):
        daemon = node.serve(tls_cert_file=cert, tls_key_file=key, env=environment)
        assert [systemd.recv(999)[:10] for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
    address, trust = address_of(daemon.url), ssl.create_default_context(cafile=cert)

    assert daemon.url.startswith("https://")
    with contextlib.closing(http.client.HTTPSConnection(*address, context=trust, timeout=90)) as connection:
        connection.request("GET", f"/?token={(node.state_dir / 'token').read_text().strip()}")
        assert connection.getresponse().getheader("Set-Cookie").endswith("; Secure")
    with pytest.raises((OSError, http.client.HTTPException)):
        fetch(daemon.url.replace("https", "http"), "/metrics")

    def is_served_under(context):
        with contextlib.closing(http.client.HTTPSConnection(*address, context=context, timeout=90)) as client:
            client.request("GET", "/healthz")
            return client.getresponse().status == 200

    cert.write_text("half renewed")
    assert is_served_under(trust)
    certificate(node)
    assert is_served_under(ssl.create_default_context(cafile=cert))
    assert "Traceback" not in daemon.stop()


def hold_up_handshakes(gate):
    """Until the test has opened the pipe `gate`, and closed it."""
    handle = server._BoundedServer.handle_stream

    def held(*arguments):
        Path(gate).read_bytes()
        handle(*arguments)

    server._BoundedServer.handle_stream = held
    server._HEALTH_CHECK_SECONDS = 3600


def test_a_stop_during_the_watchdogs_own_request_logs_no_error(node):
    (cert, key), gate = certificate(node), node.folder / "gate"
    os.mkfifo(gate)
    with notify_socket(node) as (systemd, environment):
        wrapper = calling(hold_up_handshakes, gate)
        daemon = node.serve(tls_cert_file=cert, tls_key_file=key, env=environment, wrapper=wrapper)
        with gate.open("w"):
            daemon.popen.terminate()
            assert [systemd.recv(999) for _ in range(2)] == [b"READY=1", b"STOPPING=1"]
    assert " ERROR " not in daemon.finish()


@pytest.mark.parametrize(
    "flags", [["--tls-cert-file=none.pem"], ["--tls-cert-file=key.pem"], ["--tls-key-file=key.pem"]]
)
def test_a_bad_certificate_gets_one_line(node, flags):
    certificate(node)
    result = node.command("serve", "--listen=127.0.0.1:0", "--state-dir=state", *flags)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert ".pem" in result.stderr or "tls_cert_file" in result.stderr


def test_slow_clients_hold_no_thread_and_do_not_keep_a_scrape_waiting(node):
    trace = os.urandom(16 << 20)  # more than a socket's buffers take
    with contextlib.closing(Store(node.state_dir)) as store:
        (node.folder / "trace").write_bytes(trace)
        store.add(stored(trace=str(node.folder / "trace")))
    daemon = node.serve()
    download = f"GET /windows/1/trace HTTP/1.0\r\nAuthorization: {bearer(daemon)['Authorization']}\r\n\r\n"
    process = psutil.Process(daemon.pid)
    threads, descriptors = process.num_threads(), process.num_fds()

    with contextlib.ExitStack() as clients:
        for number in range(3 * HTTP_CONNECTIONS):
            client = clients.enter_context(socket.create_connection(address_of(daemon.url), timeout=90))
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost: " if number % 16 else download.encode())

        assert "stepwatch_device_up" in daemon.scrape()
        assert fetch(daemon.url, "/windows/1/trace", bearer(daemon)).body == trace
        assert process.num_threads() < threads + 16
        assert process.num_fds() < descriptors + 2 * HTTP_CONNECTIONS  # a download holds its file too
    wait_for(lambda: process.num_fds() <= descriptors + 2, "the connections to close")
    assert "Traceback" not in daemon.stop()
