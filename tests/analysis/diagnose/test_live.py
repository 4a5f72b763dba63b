"""The verdict on a running job."""

import msgspec
import pytest

from stepwatch.analysis.diagnose.live import judge, judge_costs
from stepwatch.records.analysis import Analysis, Cost, Costs
from stepwatch.records.job import DeviceCounters, JobFacts, Site, Timer, Timers
from tests.analysis import loops
from tests.analysis.simulation import CUDA, timers_of, window

CPU = JobFacts(device="cpu")


def minute(**shares):
    return Timers(600, 600, 0, 60.0, **{cause: Timer(60 * share, 600) for cause, share in shares.items()})


def busy(utilization=1.0, **fields):
    return DeviceCounters(utilization=utilization, **fields)


@pytest.mark.parametrize(
    ("recorded", "now", "cause"),
    [
        (loops.healthy, loops.slow_loader, "input"),
        (loops.hidden_loader, loops.slow_loader, "input"),
        (loops.slow_loader, loops.healthy, "none"),
        (loops.slow_loader, loops.hidden_loader, "none"),
        (loops.busy_python, loops.healthy, "none"),
        (loops.healthy, loops.busy_python, "unknown"),
        (loops.healthy, loops.tiny_kernels, "unknown"),
    ],
)
def test_the_verdict_follows_the_timers_past_an_old_window(tmp_path, recorded, now, cause):
    assert judge(timers_of(now), None, CUDA, [window(tmp_path, recorded)], None).cause == cause


@pytest.mark.parametrize(
    ("recorded", "now", "cause"),
    [
        (loops.cpu_healthy, loops.cpu_slow_loader, "input"),
        (loops.cpu_slow_loader, loops.cpu_healthy, "none"),
        (loops.cpu_busy_python, loops.cpu_healthy, "none"),
        (loops.cpu_busy_python, loops.cpu_busy_python, "host_code"),
    ],
)
def test_it_does_so_on_the_cpu_too(tmp_path, recorded, now, cause):
    assert judge(timers_of(now), None, CPU, [window(tmp_path, recorded, facts=CPU)], None).cause == cause


@pytest.mark.parametrize("factor", [0.5, 2.0])
def test_a_shared_cpus_changing_speed_is_no_finding(tmp_path, factor):
    timers = timers_of(loops.cpu_healthy)
    timers = msgspec.structs.replace(timers, seconds=timers.seconds * factor)
    assert judge(timers, None, CPU, [window(tmp_path, loops.cpu_healthy, facts=CPU)], None).cause == "none"


def test_a_rare_checkpoint_is_found_though_no_window_saw_it(tmp_path):
    def loop(job):
        loops.logs_its_loss(job)
        job.wait("input", 10, 5)
        if len(job.marks) % 20 == 0:
            job.wait("checkpoint", 400_000, 33)

    [finding] = judge(timers_of(loop), None, CUDA, [window(tmp_path, loop)], None).findings
    assert (finding.cause, finding.where) == ("checkpoint", "train.py:33")
    assert finding.lost_ratio == pytest.approx(0.5, abs=0.01)


def test_more_accumulation_is_not_lost_time(tmp_path):
    def four_micro_batches(job):
        for _ in range(4):
            job.model()

    verdict = judge(timers_of(four_micro_batches), None, CUDA, [window(tmp_path, loops.healthy)], None)
    assert verdict.ledger["useful"] > 0.99


def test_heavier_batches_are_not_idle_time(tmp_path):
    heavier = timers_of(lambda job: job.model(kernel=1000))
    assert judge(heavier, busy(), CUDA, [window(tmp_path, loops.healthy)], None).cause == "none"


def test_windows_from_before_a_change_do_not_dilute_the_latest(tmp_path):
    windows = [window(tmp_path, loop) for loop in (loops.healthy, loops.healthy, loops.busy_python)]
    verdict = judge(timers_of(loops.busy_python), None, CUDA, windows, None)
    assert verdict.ledger["host_code"] == pytest.approx(0.6, abs=0.01)


def test_a_defective_window_is_ignored(tmp_path):
    good = window(tmp_path, loops.busy_python)
    bad = msgspec.structs.replace(window(tmp_path, loops.uploads), defect="lost_kernels")
    assert judge(timers_of(loops.busy_python), None, CUDA, [good, bad], None).cause == "host_code"


def test_a_stored_window_gives_the_same_verdict(tmp_path):
    analysis = window(tmp_path, loops.reads_every_gradient)
    stored = msgspec.json.decode(msgspec.json.encode(analysis), type=Analysis)
    verdict = judge(timers_of(loops.reads_every_gradient), None, CUDA, [stored], None)
    assert (verdict.findings, verdict.ledger) == (analysis.findings, analysis.ledger)


@pytest.mark.parametrize(
    ("timers", "counters", "facts", "cause"),
    [
        (Timers(), busy(), CUDA, "unknown"),
        (minute(), None, CUDA, "unknown"),
        (minute(), None, CPU, "unknown"),
        (minute(input=0.3), None, CPU, "input"),
        (minute(input=0.3), None, CUDA, "unknown"),
        (minute(input=0.7), None, CUDA, "input"),
        (minute(input=0.7), busy(0.98), CUDA, "none"),
        (minute(input=0.7), busy(0.3), CUDA, "input"),
        (minute(), busy(0.3), CUDA, "unknown"),
        (minute(input=0.13, gc=0.12, compile=0.11), busy(0.64), CUDA, "input"),
        (minute(), busy(graphics_active=0.0), CUDA, "unknown"),
        (minute(), busy(0.99, sm_active=0.016), CUDA, "unknown"),
        (minute(), busy(tensor_active=0.04, fp32_active=0.7), CUDA, "precision"),
        (minute(), busy(tensor_active=0.003, dram_active=0.83), CUDA, "memory_bound"),
        (minute(), busy(tensor_active=0.51, dram_active=0.33), CUDA, "none"),
        (minute(), busy(clock_ratio=0.7, throttle_reasons=("power_cap",)), CUDA, "none"),
        (minute(), busy(clock_ratio=0.7, throttle_reasons=("thermal",)), CUDA, "throttled"),
    ],
)
def test_with_no_window(timers, counters, facts, cause):
    verdict = judge(timers, counters, facts, [], None)
    assert verdict.cause == cause
    assert cause != "unknown" or verdict.notes


def test_a_timer_is_capped_by_the_idle_time():
    verdict = judge(minute(input=0.7), busy(0.6), CUDA, [], None)
    assert verdict.ledger == pytest.approx({"useful": 0.6, "input": 0.4})


def causes_in_turn(*all_shares):
    verdict = None
    for shares in all_shares:
        verdict = judge(minute(**shares), busy(1 - sum(shares.values())), CUDA, [], verdict)
        yield verdict.cause


def test_a_finding_near_its_threshold_does_not_flap():
    shares = [{"input": share} for share in (0.14, 0.16, 0.14, 0.12, 0.05, 0.14)]
    assert list(causes_in_turn(*shares)) == ["none", "input", "input", "input", "none", "none"]


def test_close_rivals_do_not_swap_places():
    shares = [{"input": 0.3, "gc": gc} for gc in (0.28, 0.32, 0.28, 0.45)]
    assert list(causes_in_turn(*shares)) == ["input", "input", "input", "gc"]


def test_a_timer_alone_names_no_fix_and_quotes_the_jobs_setting():
    timers = Timers(10, 10, 0, 1.0, input=Timer(0.6, 10, Site("/job/train.py", 41, "main")))
    [finding] = judge(timers, None, JobFacts(loader_workers=0, idle_cores=0.2), [], None).findings
    assert (finding.fix, "now 0" in finding.advice, "cores" in finding.advice) == (None, True, False)
    assert (finding.where, finding.max_speedup) == ("train.py:41", pytest.approx(2.5))


@pytest.mark.parametrize(
    ("window_seconds", "steps", "sampled", "wait"),
    [(0.3, 6, 0.05, 0.05), (0.3, 6, 0.6, 0.6), (0.1, 6, 0.05, 0.4), (0.1, 1, 0.6, 0.6), (0.1, 0, 0.6, 0.6)],
)
def test_cpu_ranks_get_their_wait_from_the_samples_if_their_window_was_slow_or_short(
    window_seconds, steps, sampled, wait
):
    costs = Costs(
        on_cpu=True,
        seconds=window_seconds,
        compute_seconds=0.6 * window_seconds,
        lost={"communication": Cost(0.4 * window_seconds)},
        unit_waits=(0.4 * window_seconds,) * steps,
        baseline=minute(),
    )
    facts = JobFacts(device="cpu", world_size=2, exchange_ratio=sampled)
    assert judge_costs(minute(), None, facts, costs).ledger["communication"] == pytest.approx(wait)
