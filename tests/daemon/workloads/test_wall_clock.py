"""Every second enters the ledger once, whatever happens to reports, daemons and clocks."""

import random

import pytest

from stepwatch.analysis.wall import books
from stepwatch.daemon.messages import Report, Wall
from stepwatch.records.devices import Device
from stepwatch.records.job import Frame, JobFacts, Timer, Timers
from tests.daemon.workloads.simulated_process import SETTINGS, SimulatedProcess


@pytest.mark.parametrize("seed", range(30))
def test_the_ledger_sums_to_the_wall_clock(seed):
    dice = random.Random(seed)
    process, before = SimulatedProcess(dice, dice.randint(1, 40), dice.randint(0, 40), range(5, 9)), {}
    for _ in range(200):
        luck = dice.random()
        if luck < 0.01:
            process.restart_daemon()
            before = {}
        elif luck < 0.03:
            process.skew = max(0, process.skew + dice.uniform(-5000, 5000))
        frozen = dice.randint(2, 200) if luck > 0.98 else 1
        status = process.tick(frozen, reports=dice.random() < 0.3, is_lost=dice.random() < 0.2)

        if status.books:
            covered = status.books[-1].end - status.books[0].start
            assert sum(status.wall_seconds.values()) == pytest.approx(covered, abs=0.01)
        assert all(status.wall_seconds.get(key, 0) >= seconds for key, seconds in before.items())
        assert not status.verdict.ledger or sum(status.verdict.ledger.values()) == pytest.approx(1)
        before = status.wall_seconds

    process.tick(reports=True)
    process.workload.end(process.now + 1)
    assert sum(process.tick().wall_seconds.values()) == pytest.approx(process.now, abs=0.01)


@pytest.mark.parametrize(("training", "stalling"), [(3, 2), (50, 20), (600, 200)])
def test_the_verdict_holds_through_a_cycle_and_agrees_with_the_counters(training, stalling):
    process, cycle = SimulatedProcess(random.Random(0), training, stalling), training + stalling
    seconds = range(1, max(300, 4 * cycle) + 1)
    statuses = [process.tick(reports=second % 5 == 0) for second in seconds]

    share = pytest.approx(stalling / cycle, abs=0.03)
    for status in statuses[-cycle:]:
        assert (status.verdict.where, status.verdict.ledger["host_code"]) == ("train.py:7", share)
    lost = sum(each for (_, cause), each in statuses[-1].wall_seconds.items() if cause == "host_code")
    assert lost / process.now == share


def test_a_long_run_with_ever_new_stacks_keeps_a_bounded_account():
    process = SimulatedProcess(random.Random(0), 30, 30, range(2, 10**6))
    for _ in range(3 * books.MOST_BOOKS):
        status = process.tick(60, reports=True)

    assert len(status.books) == books.MOST_BOOKS
    assert max(len(book.rest.idle_at) for book in status.books) <= books.MOST_STACKS + books.MOST_LINES + 4
    assert sum(status.wall_seconds.values()) == pytest.approx(process.now)


def test_a_stray_sample_of_the_first_steps_gives_no_verdict():
    process, advice = SimulatedProcess(random.Random(0), 1, 0), []
    source = Frame("/code/train.py", 7, "batches", "user")
    for now in range(1, 11):
        timers, doing = Timers(10 * now, 10 * now, 0, now), "python" if now == 1 else "waiting"
        wall = Wall(
            clock=now,
            started=0,
            since=now - 1,
            settled=now,
            is_first=now == 1,
            steady=((now - 1, now, False),),
            frames=(source,),
            stacks=(("", (0,)),),
            roles={0: "source"},
            samples=((now - 0.1, 1.0, 0, doing, False),),
        )
        report = Report(10 * now, timed=timers, steady=timers, facts=JobFacts(device="cpu"), wall=wall)
        process.workload.reported(report, now, SETTINGS)
        advice += [finding.advice for finding in process.tick().verdict.findings]

    assert advice and all("background thread" in each for each in advice)


def test_a_span_that_rounds_down_still_gives_a_verdict():
    process = SimulatedProcess(random.Random(0), 1, 0)
    for _ in range(20):
        process.tick(reports=True)
    clock = process.workload.books.clock
    for tenths in range(1, 80):
        clock.judge({}, process.workload.evidence, (), tenths / 10)
        assert clock.verdict.ledger, tenths


def test_a_slow_spell_is_counted_when_it_happens_and_in_full():
    process, steps, waited, lost = SimulatedProcess(random.Random(0), 1, 0), 0, 0.0, {}
    for now in range(1, 181):
        is_slow = 120 < now <= 155
        steps, waited = steps + (3 if is_slow else 10), waited + 0.7 * is_slow
        if now % 5 == 0:
            timers = Timers(steps, steps, 0, now, input=Timer(waited, steps))
            wall = Wall(now, 0, now - 5, now, is_first=now == 5, steady=((now - 5, now, False),))
            report = Report(
                steps, timed=timers, steady=timers, facts=JobFacts("cuda"), device_uuid="1", wall=wall
            )
            process.workload.reported(report, now, SETTINGS)
        card = Device("GPU-1", "gpu", "nvidia", "H100", 0, utilization=0.3 if is_slow else 1.0)
        process._workloads.advance([card], now, SETTINGS)
        process.workload.steer(now, SETTINGS)
        lost[now] = process.workload.snapshot(now).wall_seconds.get(("training", "input"), 0.0)

    assert [lost[120], lost[130], lost[155], lost[180]] == pytest.approx([0, 7, 24.5, 24.5], abs=1)


def test_a_stall_that_no_sample_hit_has_the_line_of_those_before_it():
    process = SimulatedProcess(random.Random(0), 3, 2)
    for second in range(1, 101):
        process.misses_stalls = second > 80
        process.tick(reports=True)
    clock = process.workload.books.clock
    clock.judge({}, process.workload.evidence, (), 2)

    assert clock.verdict.where == "train.py:7"
    assert clock.verdict.ledger["host_code"] == pytest.approx(0.4, abs=0.03)
