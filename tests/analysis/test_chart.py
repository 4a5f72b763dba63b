"""A picture shows what the ledger counted, and stays small."""

from collections import Counter

import pytest

from stepwatch.analysis import chart
from stepwatch.analysis.analyze import analyze_timeline, read_file
from stepwatch.records.job import JobFacts
from tests.analysis import loops
from tests.analysis.simulation import write_window
from tests.support.tools import ROOT

RECORDINGS = sorted((ROOT / "tests/analysis/recordings").glob("*.json.gz"))


def drawn(path):
    timeline = read_file(path, 1 << 30, lambda stage, done: None)
    analysis = analyze_timeline(timeline)
    found = chart.draw(timeline, with_causes=analysis.costs is not None)
    return analysis, {lane.title: lane for lane in found.lanes}


def assert_causes_are_the_ledgers(path):
    analysis, lanes = drawn(path)
    times = Counter()
    for bar in lanes["Cause"].bars:
        times[lanes["Cause"].tones[bar.tone]] += bar.busy
    costs = analysis.costs
    counted = {"useful": costs.compute_seconds, **{name: cost.seconds for name, cost in costs.lost.items()}}

    assert {name: time / times.total() for name, time in times.items()} == pytest.approx(
        {name: seconds / costs.seconds for name, seconds in counted.items() if seconds}
    )
    return lanes


@pytest.mark.parametrize("loop", [*loops.HEALTHY, *(planted[0] for planted in loops.PLANTED)])
def test_gaps_on_a_device_add_up_to_the_ledgers_costs(tmp_path, loop):
    assert_causes_are_the_ledgers(write_window(tmp_path / "window.json", loop))


@pytest.mark.parametrize("loop", [loops.cpu_healthy, loops.cpu_busy_python, loops.cpu_slow_loader])
def test_gaps_on_the_cpu_add_up_to_the_ledgers_costs(tmp_path, loop):
    assert_causes_are_the_ledgers(write_window(tmp_path / "window.json", loop, facts=JobFacts()))


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_gaps_in_a_recording_add_up_to_the_ledgers_costs(path):
    assert_causes_are_the_ledgers(path)


def test_a_gap_lies_under_the_line_that_caused_it(tmp_path):
    _, lanes = drawn(write_window(tmp_path / "window.json", loops.busy_python))
    causes, code = lanes["Cause"], lanes["Your code"]

    middles = [bar.start + bar.length // 2 for bar in causes.bars if causes.tones[bar.tone] == "host_code"]
    lines = [
        code.names[b.name] for time in middles for b in code.bars if b.start <= time < b.start + b.length
    ]
    assert lines == ["train.py:20 in main"] * 3
    assert lanes["Steps"].names == ["step 40", "step 41", "step 42", "step 43"]


def test_a_crowded_window_keeps_its_totals_and_its_long_gaps_in_few_bars(tmp_path, monkeypatch):
    monkeypatch.setattr(chart, "MOST_BARS", 500)
    monkeypatch.setattr(chart, "MOST_NAMES", 100)

    def crowded(job):
        job.wait("input", 50_000, 20)
        for number in range(chart.MOST_BARS):
            job.launch(3, 10, name=f"kernel {number} {'x' * 300}")

    lanes = assert_causes_are_the_ledgers(write_window(tmp_path / "window.json", crowded, steps=2))

    for lane in lanes.values():
        assert len(lane.bars) <= chart.MOST_BARS
        assert len(lane.names) <= chart.MOST_NAMES
        assert max(map(len, lane.names)) < 300
    assert sum(bar.events for bar in lanes["Kernels"].bars) == 2 * chart.MOST_BARS
    longest = max(lanes["Cause"].bars, key=lambda bar: bar.length)
    assert (longest.events, lanes["Cause"].names[longest.name]) == (1, "input")


def test_gaps_in_a_poor_trace_get_no_cause(tmp_path):
    def lose_kernels(job):
        job.events = [event for n, event in enumerate(job.events) if event["cat"] != "kernel" or n % 4 == 1]

    analysis, lanes = drawn(write_window(tmp_path / "window.json", loops.healthy, edit=lose_kernels))

    assert analysis.defect == "lost_kernels"
    assert "Kernels" in lanes
    assert "Cause" not in lanes
