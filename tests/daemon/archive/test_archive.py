"""From the real daemon to the archive."""

import fnmatch
import gzip
import json
import socket

from tests.support.agents import connect, hello, judged, report, send_window
from tests.support.servers.object_store import ObjectStore


def test_a_runs_evidence_outlasts_an_outage_a_crash_and_the_quota_and_is_there_while_it_runs(node):
    store = ObjectStore(node, started=False)
    settings = {**store.settings, "archive_interval": "1s", "trace_quota": "0B", "env": store.env}
    greeting = hello("pretrain", run="a" * 16, process="b" * 16)
    daemon = node.serve(**settings)
    with connect(daemon, greeting, report(10)) as agent:
        send_window(agent)
        judged(daemon, "pretrain")
        workload = daemon.workload("pretrain")
        daemon.wait_for(
            lambda: daemon.value("stepwatch_source_down_info", source="archive", reason="refused")
        )
        daemon.wait_for(lambda: daemon.value("stepwatch_archive_backlog_bytes"))
        daemon.kill()
    assert not list(node.state_dir.glob("traces/**/*.gz"))

    store.start()
    daemon = node.serve(**settings)
    folder = f"{workload['owner']}/{workload['run']}"
    link = f"{store.url}/{folder}/report.html"
    with connect(daemon, greeting, report(7654)):
        daemon.wait_for(lambda: b"7,654" in (store.open(link) or b""), "a new report of the running job")
        (trace,) = daemon.wait_for(lambda: fnmatch.filter(store.keys(), "*.gz"), "the trace")
    assert trace.startswith(f"{folder}/{socket.gethostname()}/rank0.")
    assert json.loads(gzip.decompress(store.open(f"{store.url}/{trace}")))["traceEvents"]
    daemon.stop()
    (own,) = fnmatch.filter(store.keys(), f"{folder}/*/report-*Z.html")
    assert store.open(f"{store.url}/{own}") == store.open(link)


def test_reports_that_found_no_room_are_written_later_and_only_rank_0_takes_the_runs_link(node):
    share, outbox = node.folder / "share", node.state_dir / "outbox"
    (outbox / "other").mkdir(parents=True)
    (outbox / "other/trace").write_bytes(bytes(2 << 20))
    settings = {"archive": share, "archive_interval": "1s", "archive_backlog": "1MiB"}
    daemon = node.serve(**settings)
    daemon.wait_for(lambda: daemon.value("stepwatch_source_down_info", source="archive"), "the missing share")
    with (
        connect(daemon, hello("first"), report(10)),
        connect(daemon, hello("far", rank=8, world_size=16), report(10)),
    ):
        daemon.wait_for(lambda: all(daemon.workload(name).get("steps") for name in ("first", "far")))
        first, far = (daemon.workload(name)["run"] for name in ("first", "far"))
    daemon.stop()
    assert not list(outbox.rglob("*.html"))

    share.mkdir(mode=0o755)
    daemon = node.serve(**settings)
    daemon.wait_for(lambda: len(list(share.rglob("*.html"))) == 3, "the reports")
    assert [path.parent.name for path in share.glob("*/*/report.html")] == [first]
    assert {path.parts[-3] for path in share.rglob("report-*.html")} == {first, far}
