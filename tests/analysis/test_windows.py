"""The verdict on one window, with the agent's record in it."""

import random

import pytest

from stepwatch.analysis.timeline.blame import blamed_site
from stepwatch.records.job import DeviceCounters, Frame, JobFacts, Timers
from tests.analysis import loops
from tests.analysis.simulation import ADD, PIN_MEMORY, Job, timers_of, window

CPU = JobFacts(device="cpu")


@pytest.mark.parametrize("loop", loops.HEALTHY)
def test_healthy_loops_have_no_finding(tmp_path, loop):
    analysis = window(tmp_path, loop)
    assert (analysis.cause, analysis.findings, analysis.defect) == ("none", (), None)
    assert analysis.ledger["useful"] > 0.95


@pytest.mark.parametrize(("loop", "cause", "line"), loops.PLANTED)
def test_planted_cause_and_line(tmp_path, loop, cause, line):
    analysis = window(tmp_path, loop)
    [finding] = analysis.findings
    assert analysis.cause == finding.cause == cause
    assert any(character.isdigit() for character in finding.evidence)
    if line:
        assert finding.where == f"train.py:{line}"


@pytest.mark.parametrize("profiler_cost", [0, 10, 60])
def test_the_profilers_cost_is_taken_out(tmp_path, profiler_cost):
    def loop(job):
        job.model(kernel=12, count=200)

    analysis = window(tmp_path, loop, profiler_cost=profiler_cost)
    assert analysis.ledger["useful"] == pytest.approx(Job().run(loop, 40).utilization(), abs=0.01)


def test_a_loop_that_only_the_profiler_starves_is_healthy(tmp_path):
    analysis = window(tmp_path, lambda job: job.model(kernel=25, count=200), profiler_cost=40)
    assert analysis.step_seconds > 2 * analysis.unprofiled_step_seconds
    assert analysis.cause == "none"


@pytest.mark.parametrize(
    "loop", [loops.slow_loader, loops.busy_python, loops.uploads, loops.empties_the_cache]
)
def test_the_predicted_gain_is_the_real_one(tmp_path, loop):
    real = timers_of(loop).seconds / timers_of(loops.healthy).seconds
    assert window(tmp_path, loop).findings[0].max_speedup == pytest.approx(real, rel=0.06)


def test_the_gain_from_removing_reads_stops_at_the_launch_limit(tmp_path):
    real = timers_of(loops.reads_every_gradient).seconds / timers_of(lambda job: job.model(8, 150)).seconds
    [finding] = window(tmp_path, loops.reads_every_gradient).findings
    assert finding.max_speedup == pytest.approx(real, rel=0.25)
    assert finding.max_speedup < 1 / (1 - finding.lost_ratio) / 1.5


def test_one_read_a_step_does_not_turn_launch_into_sync(tmp_path):
    def loop(job):
        loops.tiny_kernels(job)
        job.item(20)

    assert window(tmp_path, loop).cause == "launch"


def test_steps_are_timed_on_the_device_when_the_host_runs_ahead(tmp_path):
    analysis = window(tmp_path, loops.healthy)
    assert analysis.steps == 4
    assert analysis.step_durations == pytest.approx([0.02004] * 3)
    assert "sync" not in analysis.ledger


def test_a_baseline_that_timed_only_the_launching_still_gives_the_cause(tmp_path):
    assert window(tmp_path, loops.fp32, baseline=Timers(5, 5, 0, 0.03)).cause == "precision"


def test_a_pin_memory_threads_allocations_are_not_the_cause(tmp_path):
    def loop(job):
        job.synchronize(19)
        job.call("cudaHostAlloc", 30_000, 20, PIN_MEMORY)
        job.model()

    assert window(tmp_path, loop).cause == "host_code"


def test_a_hidden_loader_wait_does_not_take_the_blame_for_other_code(tmp_path):
    def loop(job):
        job.model()
        job.wait("input", 18_000, 5)
        job.synchronize(19)
        job.python(20_000, 20)

    assert [finding.cause for finding in window(tmp_path, loop).findings] == ["host_code"]


def test_micro_batch_windows_scale_to_the_step(tmp_path):
    def step(job):
        for _ in range(8):
            loops.busy_python(job)

    analysis = window(tmp_path, loops.busy_python, unit="micro_batch", baseline=timers_of(step, 5))
    assert (analysis.steps, analysis.step_seconds) == (None, pytest.approx(0.4, rel=0.01))
    assert analysis.ledger["host_code"] == pytest.approx(0.6, abs=0.01)


def test_a_fragment_stands_for_the_time_outside_the_timers(tmp_path):
    def step(job):
        job.wait("input", 400_000, 20)
        job.model(count=400)
        job.synchronize(30)

    analysis = window(tmp_path, loops.logs_its_loss, steps=1, unit="fragment", baseline=timers_of(step, 2))
    assert analysis.ledger["input"] == pytest.approx(0.5, abs=0.01)


def test_a_convnets_mix_is_memory_bound_only_when_dram_is_saturated(tmp_path):
    def loop(job):
        job.model(name=ADD)
        job.launch(500, 12, count=8)

    def cause(dram):
        return window(tmp_path, loop, counters=DeviceCounters(utilization=1.0, dram_active=dram)).cause

    assert [cause(None), cause(0.45), cause(0.85)] == ["none", "none", "memory_bound"]


def _kernels(job):
    return [event for event in job.events if event["cat"] == "kernel"]


def _drop_some(job):
    dropped = {id(event) for event in random.Random(1).sample(_kernels(job), 48)}
    job.events = [event for event in job.events if id(event) not in dropped]


def _zero_some_starts(job):
    for event in _kernels(job)[::4]:
        event["ts"] = 0


def _zero_some_durations(job):
    for index, event in enumerate(_kernels(job)):
        event["dur"] = 499.5 if index % 4 else 0


@pytest.mark.parametrize("edit", [_drop_some, _zero_some_starts, _zero_some_durations])
def test_lost_kernels_are_not_read_as_idleness(tmp_path, edit):
    analysis = window(tmp_path, loops.healthy, edit=edit)
    assert (analysis.cause, analysis.defect, analysis.findings) == ("unknown", "lost_kernels", ())
    assert analysis.missing_kernel_ratio == pytest.approx(0.28, abs=0.06)
    assert analysis.idle_seconds is None


def test_kernels_lost_in_the_warm_up_do_no_harm(tmp_path):
    def edit(job):
        for event in _kernels(job)[:30]:
            event["ts"] = 0

    assert window(tmp_path, loops.healthy, edit=edit).cause == "none"


@pytest.mark.parametrize(("eager_kernels", "defect"), [(0, "no_kernels"), (100, "lost_kernels")])
def test_graph_launches_without_kernels_give_no_host_verdict(tmp_path, eager_kernels, defect):
    def loop(job):
        job.graph(100, 10, count=200)
        job.launch(2, 11, count=eager_kernels, name=ADD)

    def edit(job):
        job.events = [event for event in job.events if event["cat"] != "kernel" or event["name"] == ADD]

    analysis = window(tmp_path, loop, edit=edit, counters=DeviceCounters(utilization=0.95))
    assert (analysis.cause, analysis.defect) == ("unknown", defect)


@pytest.mark.parametrize(
    ("loop", "cause"),
    [(loops.cpu_healthy, "none"), (loops.cpu_busy_python, "host_code"), (loops.cpu_slow_loader, "input")],
)
def test_on_the_cpu(tmp_path, loop, cause):
    analysis = window(tmp_path, loop, facts=CPU)
    assert analysis.cause == cause
    assert [finding.where for finding in analysis.findings] == ([] if cause == "none" else ["train.py:20"])
    assert analysis.ledger["useful"] == pytest.approx(0.018 / analysis.unprofiled_step_seconds, rel=0.05)


def test_stalls_of_a_busy_machine_are_no_finding(tmp_path):
    def loop(job):
        before = len(job.marks) % 7 + 1
        job.operator(300, 10, count=before)
        job.python(30_000, 10)
        job.operator(300, 10, count=60 - before)

    assert window(tmp_path, loop, facts=CPU).cause == "none"


@pytest.mark.parametrize(("busy_steps", "cause"), [((3,), "none"), ((1, 2, 3, 4), "host_code")])
def test_where_steps_differ_only_a_lone_stall_is_excused(tmp_path, busy_steps, cause):
    def loop(job):
        job.operator(300, 10, count=60 + len(job.marks))
        job.python(100_000 * (len(job.marks) in busy_steps), 20)

    assert window(tmp_path, loop, facts=CPU, baseline=Timers()).cause == cause


def test_breakdowns_follow_the_launch_and_not_the_kernels_time(tmp_path):
    def loop(job):
        job.wait("input", 100, 5)
        with job.range("section", "outer"):
            with job.range("user", "inner"):
                job.launch(1000, 9, name=ADD)
            job.model()
        with job.range("optimizer"):
            job.launch(300, 12, name=ADD)

    analysis = window(tmp_path, loop)

    def device_ms(rows):
        return {row.name: (row.calls, round(row.device_seconds * 1000, 3)) for row in rows}

    phases = {"data": (4, 0), "forward": (4, 44), "backward": (4, 40), "optimizer": (4, 1.2)}
    assert device_ms(analysis.phases) == phases
    assert device_ms(analysis.sections) == {"outer": (4, 84), "inner": (4, 4)}
    assert device_ms(analysis.kernel_classes) == {"matrix": (160, 80), "elementwise": (8, 5.2)}


def test_the_users_frame_is_blamed_before_a_librarys():
    frames = [Frame(f"{origin}.py", 1, "f", origin) for origin in ("torch", "stdlib", "library", "user")]
    assert blamed_site(frames).file == "user.py"
    assert blamed_site(frames[:3]).file == "library.py"
    assert blamed_site(frames[:1]) is None
