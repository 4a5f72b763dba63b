"""Loops of many shapes, each of ten steps, as the real daemon counts them."""

import re
from pathlib import Path

import pytest

from tests.support.processes import new_node
from tests.support.waiting import wait_for

JOB = Path(__file__).parent / "jobs" / "loop_shapes.py"
LOOPS = re.findall(r"@loop\ndef (\w+)", JOB.read_text())


@pytest.fixture(scope="module")
def run():
    with new_node() as node:
        daemon = node.serve("--timers-only", keep_ended="1h")
        output = node.train(JOB).finish()
        wait_for(lambda: len(daemon.samples("stepwatch_workload_state", state="ended")) >= len(LOOPS) - 1)
        yield daemon, output


def test_every_loop_has_ten_steps_and_no_helper_process_registers(run):
    daemon, _ = run
    counted = {workload["name"]: workload["steps"] for workload in daemon.status()["workloads"]}
    assert counted == {name: 10 for name in LOOPS if name != "only_imports"} | {"never_trains": 0}


def test_micro_batches_and_samples(run):
    daemon, _ = run
    expected = {
        "plain": (10, 38),
        "accumulation": (40, 160),
        "forked_workers": (10, 40),
        "prefetch_thread": (10, 40),
        "validation": (10, 40),
        "recomputation_and_penalty": (10, 0),
    }
    workloads = {name: daemon.workload(name) for name in expected}
    assert {name: (found["micro_batches"], found["samples"]) for name, found in workloads.items()} == expected


def test_validation_is_no_step_time_unless_every_step_has_it(run):
    daemon, _ = run
    # The first step has no start, so a plain loop times nine.
    expected = {"plain": 9, "validation": 8, "validation_without_a_loader": 8, "frozen_teacher": 9}
    timed = {name: daemon.value("stepwatch_step_duration_seconds_count", workload=name) for name in expected}
    assert timed == expected


def test_only_a_new_optimizer_starts_a_new_baseline(run):
    daemon, _ = run
    # Such short loops send one report only, so the daemon's log cannot show it; the timed steps do.
    assert daemon.value("stepwatch_step_duration_seconds_count", workload="new_optimizer") == 7
    assert daemon.value("stepwatch_step_duration_seconds_count", workload="alternating_optimizers") == 9


def test_sections_nest_and_timers_count_nothing_twice(run):
    daemon, output = run
    workload = daemon.workload("timers")
    sections, timers = workload["sections"], workload["timer_seconds"]
    assert {name: section["calls"] for name, section in sections.items()} == {"inner": 20, "outer": 10}
    assert sections["outer"]["seconds"] > sections["inner"]["seconds"] >= 0.02
    saving = float(re.search(r"saving took (\S+)", output)[1])
    assert 0 < timers["checkpoint"] < saving
    assert timers["gc"] > 0
