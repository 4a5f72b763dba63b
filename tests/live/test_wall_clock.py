"""Real jobs on the CPU, whose waste lies outside their steady steps, or which have no steps at all."""

import re
from pathlib import Path

import pytest

from tests.live import wall_jobs as jobs
from tests.support.processes import line_of
from tests.support.verdicts import blamed

JOBS = Path(jobs.__file__)


def ended(daemon, job):
    job.finish()
    return daemon.wait_for(lambda: (found := daemon.workload()).get("state") == "ended" and found)


def test_a_rare_stall_keeps_its_share_and_its_line_through_the_cycle(node):
    daemon, job = node.serve(), node.run(jobs.rare_stall)
    where = line_of(JOBS, "# a logger blocks")

    def has_both_step_times(workload):
        """They are of different spans, and a crowded machine's speed changes between those."""
        return workload["wall_step_seconds"] > 1.3 * workload["step_seconds"]

    workload = blamed(daemon, job, "host_code", where, share=0.4, after=7, also=has_both_step_times)

    assert workload["findings"][0]["fix"] == "blocking_call"
    seen, until = set(), workload["since_start"]["seconds"] + 5
    job.wait_for(
        lambda: seen.add((now := daemon.workload())["cause"]) or now["since_start"]["seconds"] > until
    )
    assert seen == {"host_code"}
    assert re.search(rf"{where} +\d+% +host_code +other +time.sleep\(1\)", node.command("status").stdout)


@pytest.mark.parametrize(("in_eval_mode", "phase"), [(False, "other"), (True, "evaluation")])
def test_rollouts(node, in_eval_mode, phase):
    daemon, job = node.serve(), node.run(jobs.rollouts, in_eval_mode)

    def has_its_phase(workload):
        """Until the agent has seen a run of quick steps, a rollout is a part of its step."""
        return workload["findings"][0]["phase"] == phase

    blamed(daemon, job, "host_code", line_of(JOBS, "# the simulator"), share=0.8, after=7, also=has_its_phase)
    lost = {"phase": phase, "cause": "host_code"}
    job.wait_for(lambda: (daemon.value("stepwatch_wall_seconds_total", **lost) or 0) > 1)
    job.wait_for(lambda: (daemon.value("stepwatch_phase_ratio", phase=phase) or 0) > 0.5)


def test_native_code_of_another_library_is_no_useful_work(node):
    blamed(node.serve(), node.run(jobs.numpy_simulator), "host_code", line_of(JOBS, "# NumPy is no operator"))


def test_a_long_start_up_has_its_line_and_does_not_mask_what_follows(node):
    daemon, job = node.serve(), node.run(jobs.slow_start).favour()
    workload = blamed(daemon, job, "host_code", line_of(JOBS, "# fetching the data"))
    assert (workload["state"], workload["findings"][0]["phase"]) == ("starting", "startup")

    (node.folder / "go").touch()
    workload = blamed(daemon, job, "none")
    assert "startup" not in workload["phases"]
    assert workload["since_start"]["phases"]["startup"] > 0.15


def test_lightning(node):
    daemon, job = node.serve(), node.run(jobs.lightning_upload)
    assert blamed(daemon, job, "host_code", line_of(JOBS, "# uploading samples"))["steps"] >= 20


def test_batch_inference(node):
    daemon, job = node.serve(), node.run(jobs.inference)
    workload = blamed(daemon, job, "input", share=0.95)

    assert (workload["steps"], workload["state"], workload["findings"][0]["phase"]) == (
        0,
        "working",
        "evaluation",
    )
    assert workload["findings"][0]["site"]["function"] == "__getitem__"


def test_inference_that_only_computes_is_healthy(node):
    daemon, job = node.serve(), node.run(jobs.healthy_inference).favour()
    blamed(daemon, job, "none", also=lambda found: found["ledger"]["useful"] > 0.7)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_keras(node, backend):
    daemon, job = node.serve(), node.run(jobs.keras_callback, backend)
    blamed(daemon, job, "host_code", line_of(JOBS, "# the callback uploads"))
    job.wait_for(lambda: f"steps {daemon.workload()['steps']}\n" in job.output, "Keras's own count of steps")


@pytest.mark.parametrize("with_steps", [False, True])
def test_jax_gets_its_line_its_section_and_its_compile_time(node, with_steps):
    daemon, job = node.serve(), node.run(jobs.jax_loop, with_steps)
    workload = blamed(daemon, job, "host_code", line_of(JOBS, "# making a batch"), share=0.97)

    assert 'in the section "data"' in workload["findings"][0]["evidence"]
    assert workload["timer_seconds"]["compile"] > 0
    assert (bool(workload["steps"]), workload["windows"]) == (with_steps, [])


@pytest.mark.parametrize("steps", [0, 1])
def test_a_hang_before_the_second_step_is_a_stall_with_its_line(node, steps):
    daemon, job = node.serve(stall_after="1s"), node.run(jobs.early_hang, steps)
    job.wait_for(lambda: daemon.value("stepwatch_stack_info", where=line_of(JOBS, "# a peer never comes")))
    assert daemon.workload()["state"] == "stalled"


def test_a_rank_whose_agent_has_fallen_silent_gets_its_line_from_outside(node):
    daemon, job = node.serve(stall_after="1s", outside_sampling="own"), node.run(jobs.holds_the_gil)
    where = line_of(JOBS, "# native code keeps the GIL")
    job.wait_for(lambda: daemon.value("stepwatch_stack_info", where=where))
    assert not blamed(daemon, job, "host_code", where)["answering"]


def test_a_server_that_waits_for_requests_is_neither_stalled_nor_blamed(node):
    daemon, job = node.serve(stall_after="1s"), node.run(jobs.server)

    def only_waits(workload):
        return (workload["state"], workload["lines"]) == ("idle", [])

    assert blamed(daemon, job, "none", after=4, also=only_waits)["ledger"]["no_demand"] > 0.9


@pytest.mark.parametrize("at_the_top", [True, False])
def test_validation_is_no_training_wherever_it_stands(node, at_the_top):
    daemon = node.serve()
    workload = ended(daemon, node.run(jobs.validation, at_the_top))
    assert (workload["steps"], workload["samples"]) == (100, 3200)
    assert daemon.value("stepwatch_step_duration_seconds_count") == 94


@pytest.mark.parametrize(
    ("function", "steps"),
    [(jobs.functional_after_warm_up, 40), (jobs.critic_and_generator, 40), (jobs.four_threads, 200)],
)
def test_steps_are_counted(node, function, steps):
    assert ended(node.serve("--timers-only"), node.run(function))["steps"] == steps


def test_counting_goes_on_after_any_interrupt(node):
    assert ended(node.serve("--timers-only"), node.run(jobs.interrupted_again_and_again))["steps"] > 3300


def test_a_section_times_the_body_of_a_coroutine_or_a_generator(node):
    sections = ended(node.serve(), node.run(jobs.suspended_sections))["sections"]
    assert {name: (each["calls"], each["seconds"] >= 0.2) for name, each in sections.items()} == {
        "request": (10, True),
        "generate": (10, True),
    }


def test_batches_that_no_loader_gives_any_more_are_no_slowdown(node):
    daemon, job = node.serve("--timers-only"), node.run(jobs.cycled_loader)
    job.wait_for(lambda: daemon.workload().get("steps", 0) > 180)
    assert daemon.workload()["throughput_ratio"] > 0.3  # counting by samples alone gives 1/32
