"""Simulated loops, written as Nsight Systems exports them, get the ledger that their traces get."""

import gzip
import json
import os
import sqlite3
from contextlib import closing

import pytest

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.window_record import embed_record
from tests.analysis import loops
from tests.analysis.simulation import TRAINER, Job

SECRET = "TOKEN=hunter2"
SCHEMA = """
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
CREATE TABLE TARGET_INFO_GPU (id, name);
CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId, globalTid, correlationId);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, demangledName, globalPid, correlationId, deviceId);
CREATE TABLE NVTX_EVENTS (start, end, eventType, textId, globalTid);
INSERT INTO TARGET_INFO_GPU VALUES (0, 'unused'), (1, 'NVIDIA A10'), (2, 'NVIDIA A10');
"""


def annotated_events(loop):
    job = Job().run(loop, 5)
    return json.loads(embed_record(job.raw_trace(), job.record()))["traceEvents"]


def write_export(path, *ranks):
    """Each rank sees its own device as number 0, and counts its correlation ids from 1."""
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(SCHEMA)

        def insert(table, *values):
            return database.execute(
                f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values
            ).lastrowid

        insert("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment", SECRET)
        insert("StringIds", None, SECRET)
        for pid, events in enumerate(ranks, 1):
            insert("TARGET_INFO_CUDA_DEVICE", pid, 0, pid)
            for event in events:
                span = round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)
                process, correlation = 1 << 48 | pid << 24, event["args"].get("correlation")
                name = insert("StringIds", None, event["name"] + "_v7000" * (event["cat"] == "cuda_runtime"))
                if event["cat"] == "cuda_runtime":
                    insert("CUPTI_ACTIVITY_KIND_RUNTIME", *span, name, process | event["tid"], correlation)
                elif event["cat"] == "kernel":
                    insert("CUPTI_ACTIVITY_KIND_KERNEL", *span, name, process, correlation, 0)
                elif event["cat"] == "user_annotation":
                    insert("NVTX_EVENTS", *span, 60, name, process | event["tid"])
    return path


def host_bound(job):
    job.model()
    job.synchronize(12)
    job.python(30_000, 13)


def test_the_ledger_is_that_of_the_same_trace(tmp_path, analyze):
    events = annotated_events(host_bound)
    found, expected = (
        analyze_file(write_export(tmp_path / "a.sqlite", events)),
        analyze(json.dumps({"traceEvents": events})),
    )
    assert (found.format, found.cause, found.steps, found.device_name) == (
        "nsys_sqlite",
        "host_code",
        5,
        "NVIDIA A10",
    )
    assert (found.ledger, found.kernels) == (pytest.approx(expected.ledger), expected.kernels)
    assert [row.name for row in found.phases] == ["forward", "backward"]


def test_each_device_is_judged_by_its_own_process(tmp_path):
    ranks = [annotated_events(loop) for loop in (loops.slow_loader, host_bound, loops.healthy)]
    alone = [analyze_file(write_export(tmp_path / f"{n}.sqlite", events)) for n, events in enumerate(ranks)]
    found = analyze_file(write_export(tmp_path / "all.sqlite", *ranks))
    devices = sorted(found.devices, key=lambda each: each.device)
    assert [each.cause for each in devices] == ["input", "host_code", "none"]
    assert [each.ledger for each in devices] == [each.ledger for each in alone]
    assert (found.steps, found.kernel_count) == (5, sum(each.kernel_count for each in alone))


def test_torchs_ranges_become_operators_and_sections(tmp_path):
    def nvtx(name):
        return {
            "cat": "user_annotation",
            "name": name,
            "ts": 5_000_000,
            "dur": 100,
            "tid": TRAINER,
            "args": {},
        }

    names = "aten::mm, seq = 4, op_id = 7", "FSDP::all_gather, op_id = 8", "encode"
    found = analyze_file(
        write_export(tmp_path / "a.sqlite", annotated_events(loops.healthy) + list(map(nvtx, names)))
    )
    assert [row.name for row in found.operators] == ["aten::mm"]
    assert {row.name for row in found.sections} == {"FSDP::all_gather", "encode"}


def test_the_file_is_left_alone_and_its_environment_reaches_no_output(node):
    (folder := node.folder / "a?b #1").mkdir()
    path = write_export(folder / "a.sqlite", annotated_events(host_bound))
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    before = path.read_bytes(), folder.stat().st_mtime_ns
    result = node.command("analyze", path, "--json", "--html", "report.html")
    assert json.loads(result.stdout)["cause"] == "host_code"
    assert "hunter2" not in result.stdout + result.stderr + (node.folder / "report.html").read_text()
    assert (path.read_bytes(), folder.stat().st_mtime_ns) == before


def test_compressed_and_cut_off_exports(tmp_path, analyze):
    content = write_export(tmp_path / "a.sqlite", annotated_events(host_bound)).read_bytes()
    assert analyze(gzip.compress(content)) == analyze(content)
    with pytest.raises(TraceError, match="cut off or damaged"):
        analyze(content[: len(content) // 2])


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("CREATE TABLE users (name)", "no export of Nsight Systems"),
        (SCHEMA, "no CUDA or NVTX events"),
        (
            "CREATE TABLE StringIds (id, value); CREATE VIEW NVTX_EVENTS AS "
            "WITH RECURSIVE ever(start) AS (SELECT 1 UNION ALL SELECT 1 FROM ever) SELECT * FROM ever",
            "no CUDA or NVTX events",
        ),
    ],
)
def test_other_databases(tmp_path, script, cause):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript(script)
    with pytest.raises(TraceError, match=cause):
        analyze_file(tmp_path / "a.db")


def test_a_report_is_exported_by_nsys_or_gets_the_command(tmp_path, analyze, monkeypatch):
    report, nsys = b"NVIDIA Tegra Profiler Report 2025", tmp_path / "nsys"
    with (
        monkeypatch.context() as patch,
        pytest.raises(TraceError, match=r"nsys export --type sqlite \S+input"),
    ):
        patch.setenv("PATH", str(tmp_path))
        analyze(report)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    export = write_export(tmp_path / "a.sqlite", annotated_events(host_bound))
    nsys.write_text(f'#!/bin/sh\n[ "$1 $4" = "export --output" ] && grep -q Tegra "$6" && cp {export} "$5"\n')
    nsys.chmod(0o755)
    assert analyze(report).cause == "host_code"
    nsys.write_text("#!/bin/sh\necho 'Report was created by a later version' >&2; exit 1\n")
    with pytest.raises(TraceError, match="later version"):
        analyze(report)
