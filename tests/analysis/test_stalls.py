"""A window that catches a stall. The wall clock counts that apart, so it must not pass for every step's."""

import pytest

from stepwatch.analysis.diagnose.live import judge
from stepwatch.daemon.workloads.diagnosis import StepDiagnosis
from stepwatch.records.job import JobFacts
from tests.analysis import loops
from tests.analysis.roofline.loops import products_and_additions
from tests.analysis.simulation import ALL_REDUCE, CUDA, FP32_GEMM, timers_of, window

CPU = JobFacts(device="cpu")


def logs(job):
    job.python(1_000_000, 30)


def waits_for_a_rank_that_logs(job):
    job.launch(1_000_000, 30, name=ALL_REDUCE)
    job.synchronize(30)


def validates_in_fp32(job):
    job.launch(5000, 30, count=200, name=FP32_GEMM)
    job.synchronize(30)


def stalling(loop, stall, *steps):
    def with_stall(job):
        if len(job.marks) in steps:
            stall(job)
        loop(job)

    return with_stall


@pytest.mark.parametrize("step", [2, 3, 5])
@pytest.mark.parametrize("stall", [logs, waits_for_a_rank_that_logs, validates_in_fp32])
def test_steady_steps_are_judged_as_if_the_window_had_missed_it(tmp_path, stall, step):
    timers = timers_of(loops.tiny_kernels)
    missed, caught = (
        judge(timers, None, CUDA, [window(tmp_path, loop, steps=5, baseline=timers)], None)
        for loop in (loops.tiny_kernels, stalling(loops.tiny_kernels, stall, step))
    )
    assert [finding.cause for finding in caught.findings] == ["launch"]
    assert caught.ledger["useful"] == pytest.approx(missed.ledger["useful"], abs=0.01)


@pytest.mark.parametrize(("steps", "unit"), [(1, "step"), (2, "step"), (1, "fragment")])
def test_a_window_of_nothing_else_leaves_the_verdict_to_the_others(tmp_path, steps, unit):
    timers, loop = timers_of(loops.cpu_healthy), stalling(loops.cpu_healthy, logs, steps)
    before = window(tmp_path, loops.cpu_healthy, facts=CPU)
    caught = window(tmp_path, loop, steps=steps, unit=unit, facts=CPU, baseline=timers)
    assert judge(timers, None, CPU, [before, caught], None) == judge(timers, None, CPU, [before], None)


def test_the_windows_own_verdict_still_shows_it(tmp_path):
    analysis = window(tmp_path, stalling(loops.healthy, logs, 3))
    assert (analysis.cause, analysis.findings[0].where) == ("host_code", "train.py:30")


def test_it_adds_no_flops_to_a_step(tmp_path):
    def validates(job):
        for _ in range(200):
            products_and_additions(job)
        job.synchronize(30)

    timers, loop = timers_of(products_and_additions), stalling(products_and_additions, validates, 2)
    missed, caught, alone = (
        window(tmp_path, each, steps=steps, baseline=timers).flops
        for each, steps in ((products_and_additions, 4), (loop, 4), (loop, 2))
    )
    assert (caught.per_step, caught.per_second) == pytest.approx((missed.per_step, missed.per_second))
    assert alone.per_second is None


def test_it_displaces_neither_a_flop_rate_nor_what_a_slowdown_is_compared_with(tmp_path):
    diagnosis, usual = StepDiagnosis(), window(tmp_path, products_and_additions)
    loop = stalling(products_and_additions, logs, 2)
    diagnosis.add_window(usual)
    diagnosis.add_window(window(tmp_path, loop, steps=2, baseline=usual.costs.baseline))
    assert diagnosis.with_shapes is diagnosis.last_good is usual


def test_steps_that_the_profiler_slows_alike_are_none(tmp_path):
    analysis = window(tmp_path, loops.tiny_kernels, profiler_cost=1000, steady_step_seconds=0.008)
    assert min(analysis.step_durations) > 0.4
    assert not analysis.costs.has_stall


def test_a_long_wait_that_a_timer_counts_is_none(tmp_path):
    loop = stalling(loops.healthy, lambda job: job.wait("input", 1_000_000, 30), 2)
    assert not window(tmp_path, loop, steps=2, baseline=timers_of(loops.healthy)).costs.has_stall


@pytest.mark.parametrize(("usual", "has_stall"), [(0.02, True), (0.5, False)])
def test_among_uneven_steps_it_is_what_the_agent_takes_for_one(tmp_path, usual, has_stall):
    analysis = window(tmp_path, stalling(loops.healthy, logs, 2, 4), steady_step_seconds=usual)
    assert analysis.costs.has_stall == has_stall
