"""From the outbox, through the real child, to a real MinIO and to a folder."""

import asyncio
import os
import random
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest

from stepwatch.daemon.archive import addresses, uploader
from stepwatch.daemon.archive.bucket import names_credentials
from stepwatch.daemon.archive.outbox import Outbox, key_of
from stepwatch.daemon.archive.uploader import Uploader
from tests.support.processes import http_get
from tests.support.servers.object_store import ObjectStore

ALICE, BOB = 54321, 54322


@pytest.fixture
def outbox(node):
    return Outbox(node.folder / "outbox", 1 << 30)


def send(sender, owners_are_users=True):
    asyncio.run(sender.send(owners_are_users=owners_are_users))
    return sender.source


def reads(uid, path):
    return (
        subprocess.run(["cat", path], user=uid, group=uid, extra_groups=[], capture_output=True).returncode
        == 0
    )


@pytest.mark.slow
def test_a_store_that_is_down_or_refuses_loses_nothing_and_its_files_are_private(node, outbox, monkeypatch):
    store = ObjectStore(node, started=False)
    for name, value in store.env.items():
        monkeypatch.setenv(name, f"{value}\r\n" if "KEY" in name else value)
    sender = Uploader(outbox, *store.settings.values())
    owner, trace = "CORP\\é b%41", node.folder / "trace"
    trace.write_bytes(content := random.Random(0).randbytes(6 << 20))  # goes in two parts
    outbox.link(key_of(owner, "run", "a.gz"), trace)
    outbox.write(key_of(owner, "run", "report.html"), b"<p>")
    trace.unlink()  # by the store's quota

    assert (send(sender).reason, sender.source.backlog_bytes) == ("refused", len(content) + 3)
    store.start()
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
        assert "403" in send(sender).remedy and "mistyped" not in sender.source.remedy
    assert (send(sender).up, sender.source.errors, sender.source.backlog_bytes) == (True, 2, 0)
    assert list(outbox.folder.iterdir()) == []

    link = f"{store.url}/{urllib.parse.quote(owner)}/run"
    assert (store.open(f"{link}/a.gz"), store.open(f"{link}/report.html")) == (content, b"<p>")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        store.signed(f"{link}/report.html")
    ) as page:
        assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    with pytest.raises(urllib.error.HTTPError, match="403"):
        http_get(f"{link}/report.html")


@pytest.mark.slow
def test_a_store_that_never_answers_is_given_up_on(outbox, monkeypatch):
    monkeypatch.setattr(uploader, "FILE_SECONDS", 0.5)
    outbox.write("alice/run/report.html", b"<p>")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_METADATA_ENDPOINT"):
            monkeypatch.setenv(name, endpoint)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert send(Uploader(outbox, "s3://evidence", endpoint)).reason == "timeout"

    assert outbox.keys() == ["alice/run/report.html"]


def test_only_whole_credentials_count_so_that_no_metadata_address_is_asked_unbidden():
    assert names_credentials({"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"})
    assert not names_credentials({"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "", "AWS_ROLE_ARN": "c"})


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="it reads as other users")
def test_in_a_folder_each_user_reads_only_their_own_and_a_namespace_is_no_user(node, outbox):
    node.folder.chmod(0o755)
    (share := node.folder / "share").mkdir()
    share.chmod(0o755)
    sender = Uploader(outbox, str(share), "")
    for owner, is_user in ((ALICE, True), (BOB, False)):
        outbox.write(f"{owner}/run/report.html", b"<p>")
        assert send(sender, owners_are_users=is_user).up

    reports = [share / f"{owner}/run/report.html" for owner in (ALICE, BOB)]
    assert [[reads(uid, each) for each in reports] for uid in (ALICE, BOB)] == [[True, False], [False, False]]
    assert subprocess.run(
        ["touch", share / f"{ALICE}/run/x"], user=ALICE, group=ALICE, capture_output=True
    ).returncode


@pytest.mark.slow
def test_a_folder_that_is_missing_or_open_to_others_gets_nothing(node, outbox):
    share = node.folder / "share"
    sender = Uploader(outbox, str(share), "")
    for owner in ("linked", "open", "sound"):
        outbox.write(f"{owner}/run/report.html", b"<p>")
    assert "No such file" in send(sender).remedy and not share.exists()

    (share / "open").mkdir(parents=True)
    (share / "open").chmod(0o755)
    (share / "linked").symlink_to(node.folder)
    share.chmod(0o1777)
    assert "anyone may write" in send(sender).remedy

    share.chmod(0o755)
    assert "must be the daemon's own folder" in send(sender).remedy
    assert outbox.keys() == ["linked/run/report.html", "open/run/report.html"]
    assert (share / "sound/run/report.html").read_bytes() == b"<p>"


def test_a_full_outbox_holds_no_more_disk_and_counts_the_traces_that_expire(tmp_path):
    outbox = Outbox(tmp_path / "outbox", limit=1000)
    for name in "abc":
        (tmp_path / name).write_bytes(bytes(1000))
        outbox.link(f"alice/{name}", tmp_path / name)
    for name in "ab":
        (tmp_path / name).unlink()

    assert (outbox.keys(), outbox.dropped) == (["alice/a", "alice/c"], 1)
    assert outbox.size < 2000


def test_no_name_leaves_its_folder_or_becomes_another():
    keys = {key_of(name, "run") for name in ("..", ".", "", "a/b", "a~2Fb", "~", "a\n", "a")}

    assert len(keys) == 8 and all(key.count("/") == 1 and key[0] not in "./" for key in keys)


@pytest.mark.parametrize(
    "text", ["gs://bucket", "s3://", "s3:/bucket", "s3://key:secret@bucket", "s3://b/../c", 5]
)
def test_a_destination_that_cannot_work_is_refused(text):
    with pytest.raises(ValueError, match="it must be"):
        addresses.destination(text)
