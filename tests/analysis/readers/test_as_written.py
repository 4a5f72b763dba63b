"""What profilers really write, where they put it, and the formats that are refused by name."""

import gzip
import io
import json
import lzma
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.errors import ForeignFile, TraceError
from stepwatch.analysis.readers.discovery import recordings_in
from tests.analysis import loops
from tests.analysis.simulation import Job
from tests.support.tools import corpus

EVENTS = Job().run(loops.busy_python, 4).events
TRACE = json.dumps({"traceEvents": EVENTS})
NAMES = ['layer "a"', '{"mode": "fast", "n": [1]}', '"', 'a", "b']


def test_torchs_own_export_is_read_with_quotes_in_its_names(tmp_path):
    work = compile("torch.ones(4).sum()", '{"mode": "fast"}', "eval")
    with torch.profiler.profile(with_stack=True) as profile:
        for name in NAMES:
            with torch.profiler.record_function(name):
                eval(work)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    swaps = "layer 'a'" in (tmp_path / "trace.json").read_text()  # as torch 2.16 does
    written = {name.replace('"', "'") if swaps else name for name in NAMES}
    assert {row.name for row in analyze_file(tmp_path / "trace.json").sections} == written


def test_quotes_in_the_file_that_made_a_call_are_read(analyze):
    written = '"CallFrom": "{"mode": "fast"}:1", "device": 0'
    assert analyze(TRACE.replace('"device": 0', written)) == analyze(TRACE)


def test_a_stray_quote_in_any_other_text_is_read(analyze):
    assert analyze(TRACE.replace('"device": 0', '"note": "5" of "x" y", "device": 0')) == analyze(TRACE)


def test_a_bare_array_is_the_same_trace(analyze):
    operator = EVENTS[0] | {"cat": "cpu_op", "name": "aten::mm"}
    found = analyze(json.dumps([operator, *EVENTS]))
    assert (found.format, found.cause) == ("kineto", "host_code")
    assert found == analyze(json.dumps({"traceEvents": [operator, *EVENTS]}))


@pytest.mark.parametrize("loop", [loops.busy_python, loops.drains_then_trickles, loops.uploads])
def test_an_xpu_trace_has_the_ledger_of_its_cuda_twin(analyze, loop):
    events = Job().run(loop, 4).events
    twin = json.dumps(events)
    # Level Zero's launch, below each of the runtime's, has no kernel of its own.
    below = [
        e | {"name": "zeCommandListAppendLaunchKernel", "args": {}} for e in events if "Launch" in e["name"]
    ]
    text = json.dumps(events + below)
    for cuda, xpu in {
        "cuda_runtime": "xpu_runtime",
        "cudaLaunchKernel": "urEnqueueKernelLaunch",
        "cudaMemcpyAsync": "urEnqueueUSMMemcpy",
        "cudaStreamSynchronize": "zeEventHostSynchronize",
        "HtoD": "M2D",
        "DtoH": "D2H",
    }.items():
        text = text.replace(cuda, xpu)
    assert analyze(text).ledger == analyze(twin).ledger
    assert analyze(text).costs.device_type == "xpu"


def test_kernels_of_an_unknown_runtime_are_not_said_to_wait_for_another_process(analyze):
    found = analyze(TRACE.replace("cuda_runtime", "other_runtime"))
    assert found.cause == "unknown"
    assert found.notes[-1].startswith("The trace has none of the calls")
    assert not any("another process" in note for note in found.notes)


@pytest.mark.parametrize("optimizers", [1, 2])
def test_steps_that_only_the_optimiser_marks(analyze, optimizers):
    job = Job()
    job.operator(500_000, 1, name="aten::set_up", glue=0)
    for _ in range(5):
        job.operator(6000, 10, count=2, glue=0)
        job.operator(6000, 11, name="MmBackward0", glue=0)
        for _ in range(optimizers):
            job.mark_step(job.now, job.now + 2000 // optimizers, "Optimizer.step#SGD.step")
            job.operator(500 // optimizers, 12, count=4, name="aten::add_", glue=0)
    found = analyze(job.raw_trace())
    assert (found.steps, found.step_seconds) == (5, pytest.approx(0.02))
    assert found.step_durations == pytest.approx((0.02,) * 4)


def test_a_real_trace_whose_steps_only_the_optimiser_marks():
    """Its optimiser's steps end 18.837 ms and 999.805 ms after its first event, and 38 lie between."""
    found = analyze_file(corpus("field/linear_optimizer_ranges_no_steps.pt.trace.json.gz"))
    assert (found.steps, found.kernel_count) == (40, 8716)
    assert found.step_seconds == pytest.approx((0.999805 - 0.018837) / 39, rel=1e-3)


def legacy_export():
    return json.dumps([{"name": "aten::mm", "ph": "X", "ts": 1, "dur": 5, "tid": 1, "pid": "CPU functions"}])


FOREIGN = {
    "legacy autograd profiler": ("a.json", legacy_export().encode()),
    "JAX": ("a.json", b'{"traceEvents": [{"ph": "M", "args": {"name": "/device:GPU:0"}}]}'),
    "XPlane": ("host.xplane.pb", b"\n\x08\x12"),
    "Perfetto": ("a.pftrace", b"\n\x08\x12"),
    "execution trace": ("a.json", b'{"schema": "1.1", "nodes": []}'),
    "memory snapshot": ("a", pickle.dumps({"segments": []})),
    "xz": ("a.json.xz", lzma.compress(TRACE.encode())),
    "Git LFS": ("a.json", b"version https://git-lfs.github.com/spec/v1\n"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_format_that_is_not_read_is_named_with_a_remedy(tmp_path, name):
    file_name, content = FOREIGN[name]
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(ForeignFile, match=f"{name}.*which is not read; .+"):
        analyze_file(tmp_path / file_name)


LOGS = [
    "lightning_logs/version_0/fit-profiler.1.pt.trace.json",
    "profile/iteration_10/rank0_trace.json",
    "runs/a/host_1.1.pt.trace.json.gz",
]


@pytest.fixture
def logs(tmp_path):
    for name in (*LOGS, "runs/a/config.json", "runs/a/events.out.tfevents.1", ".cache/b.pt.trace.json"):
        (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(TRACE.encode()) if name.endswith("gz") else TRACE.encode())
    return tmp_path / "logs"


def test_traces_are_found_at_any_depth_and_once(logs):
    (logs / "runs/latest").symlink_to("a")
    (logs / "runs/up").symlink_to("..")
    with recordings_in(logs, 1 << 20) as found:
        assert [each.name for each in found] == [logs / name for name in LOGS]


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar", "zip"])
def test_an_archive_is_read_as_its_folder_and_leaves_nothing_behind(logs, kind):
    archive = Path(shutil.make_archive(logs.with_name("packed"), kind, logs))
    with recordings_in(archive, 1 << 20) as found:
        assert [each.name for each in found] == [archive / name for name in LOGS]
        assert replace(analyze_file(found[2].path), source=None) == replace(
            analyze_file(logs / LOGS[2]), source=None
        )
    assert not found[0].path.exists()
    with pytest.raises(TraceError, match="--max-mib"), recordings_in(archive, len(TRACE)):
        pass
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 3])
    with pytest.raises(TraceError, match="cut off"), recordings_in(archive, 1 << 20):
        pass


def test_an_archive_writes_only_below_its_own_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("../up.json", f"{tmp_path}/absolute.json"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with recordings_in(tmp_path / "a.tar", 1 << 20) as found:
        assert {each.path.name for each in found} == {"up.json", "absolute.json"}
        assert all(each.path.is_relative_to(found[0].path.parent) for each in found)
        assert [path.name for path in tmp_path.iterdir()] == ["a.tar"]


def test_a_folder_with_only_another_format_names_it(tmp_path):
    (tmp_path / "host.xplane.pb").touch()
    with pytest.raises(TraceError, match=r"its host\.xplane\.pb is an XPlane"), recordings_in(tmp_path, 1):
        pass
