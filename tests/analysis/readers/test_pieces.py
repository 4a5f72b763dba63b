"""A trace is read a piece at a time. Where the pieces are cut must change nothing."""

import gzip
import json
import random
import tracemalloc

import msgspec
import pytest

from stepwatch.analysis.analyze import analyze_file, read_file
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers import limits, source
from stepwatch.analysis.readers.kineto.schema import DECODER, Export
from stepwatch.analysis.timeline.columns import Span, Spans, outermost_first
from tests.analysis import loops
from tests.analysis.simulation import Job, write_window

EVENTS = Job().run(loops.healthy, 2).events
LISTS = [{"id": 0, "name": "},{"}, {"id": 1}] * 3
DOCUMENTS = {
    "plain": {"traceEvents": EVENTS},
    "lists before and after": {"a": LISTS, "traceEvents": EVENTS, "deviceProperties": LISTS * 50},
    "lists inside": {"traceEvents": [event | {"name": "}, {", "more": LISTS[:3]} for event in EVENTS]},
    "bare array": EVENTS,
}


def in_pieces(text, size):
    events = []
    export = DECODER.decode((text[at : at + size] for at in range(0, len(text), size)), events.extend)
    return len(events), msgspec.structs.replace(export, trace_events=events + export.trace_events)


@pytest.mark.parametrize("size", [100, 1001, 5000])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_any_cut_gives_the_same_events(name, size):
    document = DOCUMENTS[name]
    whole = {"traceEvents": document} if name == "bare array" else document
    taken_early, export = in_pieces(json.dumps(document, indent=size % 2).encode(), size)
    assert export == msgspec.json.decode(json.dumps(whole), type=Export)
    assert taken_early > len(EVENTS) / 2


def test_an_error_in_a_late_piece_says_where_it_is_in_the_file():
    text = json.dumps({"traceEvents": [*EVENTS[:100], {"ts": []}, *EVENTS]}).encode()
    with pytest.raises(TraceError, match=r"traceEvents\[100\]\.ts"):
        in_pieces(text, 1000)
    with pytest.raises(TraceError, match=f"near byte {text.index(b'[]') // 10}"):
        in_pieces(text.replace(b"[]", b"??"), 1000)


def test_a_window_in_small_pieces_has_the_same_analysis(tmp_path, monkeypatch):
    path = write_window(tmp_path / "trace.json", loops.cpu_slow_loader)
    whole = analyze_file(path)
    path.write_bytes(path.read_text().encode("utf-16"))
    monkeypatch.setattr(source, "_CHUNK_BYTES", 1001)
    assert analyze_file(path) == whole


@pytest.mark.parametrize("disorder", [0, 30, 10_000])
def test_spans_come_out_in_order_however_they_went_in(disorder):
    rng = random.Random(disorder)
    spans = [Span(start := rng.randrange(300), start + rng.randrange(5), "a", 1) for _ in range(1000)]
    spans.sort(key=lambda span: span.start + rng.random() * disorder)
    columns = Spans(1)
    for at in range(0, len(spans), 50):
        columns.add([(span.start, -span.end, span.name, ()) for span in spans[at : at + 50]])
    columns.settle()
    assert list(columns) == sorted(spans, key=outermost_first)


def test_reading_takes_a_fraction_of_the_files_size(tmp_path):
    job = Job()
    job.operator(5, 10, count=20_000)
    text = json.dumps({"traceEvents": job.events}, indent=8)
    (tmp_path / "trace.json").write_text(text)
    tracemalloc.start()
    try:
        timeline = read_file(tmp_path / "trace.json", len(text), lambda stage, done: None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(timeline.operators) == 20_000 and peak < len(text) / 2


@pytest.fixture
def large(tmp_path, monkeypatch):
    """110 MB of kernels, of which the first 2 MB count as small."""
    monkeypatch.setattr(source, "SMALL_BYTES", 2 << 20)
    dice = random.Random(0)  # the file must be much larger than what gzip reads ahead
    gaps = (bytes(dice.choices(b" \n", k=500)) for _ in range(2000))
    kernels = b"".join(b'{"ph":"X","cat":"kernel","name":"k","ts":5000,"dur":9},' + gap for gap in gaps)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b'{"traceEvents":[') + gzip.compress(kernels, 1) * 100)
    return tmp_path / "t.gz"


def test_a_compressed_trace_over_the_limit_is_refused_long_before_the_limit(large):
    done = []
    with pytest.raises(TraceError, match=r"limit of 80 MiB.*--max-mib"):
        analyze_file(large, max_bytes=80 << 20, progress=lambda stage, share: done.append(share))
    assert done[-1] < 0.1


def test_a_trace_whose_start_compresses_well_is_not_taken_for_a_large_one(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "SMALL_BYTES", 1 << 20)
    text = json.dumps([*[{"ph": "i"}] * 200_000, *Job().run(loops.healthy, 30).events]).encode()
    (tmp_path / "t.gz").write_bytes(gzip.compress(text))
    assert analyze_file(tmp_path / "t.gz", max_bytes=len(text)).kernel_count == 1200


def test_a_trace_that_will_not_fit_is_refused_before_the_memory_is_taken(large, monkeypatch):
    done = []
    monkeypatch.setattr(limits, "_cgroup_limits", lambda: [0])
    monkeypatch.setattr(limits, "_resident_bytes", lambda: done[-1] * 2**30 if done else 0)
    with pytest.raises(TraceError, match=r"needs about 1\.\d+ GiB of memory, and 0 B is free"):
        analyze_file(large, progress=lambda stage, share: done.append(share))
    assert done[-1] < 0.2


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "1000\n", "job/step/memory.max": "max\n"}),
        ("5:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "1000\n"}),
    ],
)
def test_the_limit_of_a_cgroup_above_the_process_counts(tmp_path, monkeypatch, membership, files):
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    assert limits.free_memory() > 0
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert limits.free_memory() == 0
