"""Alerts on jobs with the agent, at the default settings. Each check covers every alert, quiet ones too."""

import pytest

from stepwatch.dashboards.settings import Settings
from stepwatch.records.analysis import MemoryOutlook
from stepwatch.records.snapshot import Allocator
from tests.dashboards.promtool import check, firing
from tests.dashboards.snapshots import GIB, IDLE, SPINNING, job, rank, stack, verdict

LLM = {"owner": "vision", "workload": "llm"}
STARVED = verdict(input=0.62)


def underutilized(share="62%", devices=1, **labels):
    labels = {**LLM, "cause": "input", "where": "train.py:41", **labels}
    text = (
        f"Workload {labels['workload']} of vision has lost {share} of {devices} device(s) for 30m, mostly to "
    )
    return firing("WorkloadUnderutilized", f"{text}{labels['cause']}, at {labels['where']}.", **labels)


def test_a_starved_job_on_two_nodes_raises_one_alert_that_ends_with_the_fix():
    def nodes(found):
        return [job(*(rank(n, verdict=found) for n in range(first, first + 4))) for first in (0, 4)]

    check(
        (35, *nodes(STARVED)),
        (2, *nodes(verdict())),
        alerts={29: [], 31: [underutilized(devices=8)], 36: []},
    )


def test_validation_does_not_hide_a_starved_job():
    training, validating = job(rank(verdict=verdict(input=0.75))), job(rank(state="working", verdict=STARVED))
    check(*[(8, training), (2, validating)] * 3, (1, training), alerts={30: [underutilized("72.48%")]})


def test_start_up_checkpoints_generation_and_an_ended_job_stay_quiet():
    loading = job(rank(state="starting", steps=0), **IDLE)
    saving = job(rank(state="working", verdict=verdict(checkpoint=0.9)), **IDLE)
    saved = job(rank(verdict=verdict(checkpoint=0.9)))
    generating = job(rank(state="working", throughput_ratio=1.0), **SPINNING)
    check(
        (55, loading),
        (10, job(rank())),
        (3, saving),
        (2, saved),
        *[(9, generating), (1, job(rank(verdict=STARVED)))] * 4,
        alerts={minute: [] for minute in (35, 54, 64, 67, 69, 98, 109)},
    )
    ended = job(rank(state="ended", verdict=STARVED, throughput_ratio=0.1))
    check((29, job(rank(verdict=STARVED))), (3, ended), alerts={31: []})


@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({"alerts": False}, {}),
        ({"name": "debug-1"}, {"ignore_workloads": r"debug-\d+$"}),
        ({"owner": "interns"}, {"ignore_owners": "interns|guests"}),
    ],
)
def test_a_job_can_be_left_out(changes, settings):
    left_out = rank(1, **{"name": "other", "verdict": STARVED, "throughput_ratio": 0.3, **changes})
    check(
        (32, job(rank(verdict=STARVED), left_out)),
        settings=Settings(**settings),
        alerts={31: [underutilized()]},
    )


def test_site_labels_and_odd_names_reach_the_alert():
    name = 'a "b" \\ 100%d & {{ c }}'
    settings = Settings(
        selector='job="gpus"',
        keep_labels=("cluster",),
        labels={"team": "ml"},
        grafana_url="https://example.org/grafana",
        runbook_url="https://example.org/runbook",
    )
    history = (32, job(rank(name=name, verdict=STARVED)))
    target = {"cluster": "east", "pod": "stepwatch-x", "namespace": "monitoring"}
    expected = underutilized(workload=name, cluster="east", team="ml")
    check(history, settings=settings, target=target, alerts={31: [expected]})
    absent = "No Stepwatch daemon has been scraped for 5m, so no other alert of it can fire."
    check(
        history,
        settings=settings,
        target={"job": "another"},
        alerts={31: [firing("Absent", absent, job="gpus", team="ml")]},
    )


def test_a_hang_names_the_rank_that_differs_and_the_one_that_is_silent():
    waiting = [rank(n, state="hung", stack=stack(88)) for n in (0, 1)]
    others = rank(2, state="stalled", stack=stack(52)), rank(3, state="stalled", answering=False)
    text = (
        "Workload llm of vision hangs: 4 of 4 rank(s) make no progress. The commonest line is train.py:88, "
        "with 2 of them. Rank 2 on node-1 differs: it stands at train.py:52. "
        "Rank 3 on node-1 no longer answers."
    )
    check(
        (10, job(rank(0), rank(1), **SPINNING), job(rank(2), rank(3))),
        (7, job(*waiting, **SPINNING), job(*others, **IDLE)),
        alerts={9: [], 14: [], 15: [firing("WorkloadHung", text, **LLM)]},
    )


def test_a_stall():
    text = (
        "Workload llm of vision has stalled: 1 of 1 rank(s) make no progress. "
        "The commonest line is train.py:52, with 1 of them."
    )
    check(
        (7, job(rank(state="stalled", stack=stack(52)), **IDLE)),
        (2, job(rank())),
        alerts={4: [], 5: [firing("WorkloadStalled", text, **LLM)], 8: []},
    )


def test_an_idle_notebook_is_only_information():
    text = "Workload llm of vision has held 1 device(s) for 30m with nothing to do."
    expected = [firing("WorkloadIdle", text, **LLM)]
    check(
        (70, job(rank(state="idle", verdict=STARVED), **IDLE), job(rank(1, name="serving", state="idle"))),
        alerts={29: [], 31: expected, 69: expected},
    )


def test_a_lasting_slowdown():
    text = "Workload llm of vision has been slow for 15m, and runs at 50% of its usual speed."
    check(
        (17, job(rank(throughput_ratio=0.5), rank(1, name="steady", throughput_ratio=0.9))),
        alerts={14: [], 16: [firing("ThroughputRegressed", text, **LLM)]},
    )


def peer(number, wait, group="stage-0", where="train.py:60", **lost):
    found = verdict(where, communication=wait, **lost)
    return rank(number, peer_group=group, collective_wait_ratio=wait, verdict=found)


def test_the_rank_that_waits_least_is_named_and_charged():
    slow = peer(2, 0.05, where="data.py:7", input=0.3)
    text = (
        "Workload llm of vision waits for rank 2 on node-1, which costs its peers 30% of each step. "
        "The verdict on rank 2 is input, at data.py:7."
    )
    ledger = {"useful": 1.95, "input": 0.3, "straggler": 0.6, "communication": 0.15}
    check(
        (16, job(peer(0, 0.35), peer(1, 0.35)), job(slow)),
        alerts={9: [], 15: [firing("Straggler", text, **LLM, rank="2", instance="node-1")]},
        values={
            15: {
                "sum by (cause) (workload_cause:stepwatch_devices:sum)": {
                    f'{{cause="{cause}"}}': devices for cause, devices in ledger.items()
                }
            }
        },
    )


def test_a_heavier_stage_and_an_even_wait_are_no_stragglers():
    stages = peer(0, 0.35), peer(1, 0.33), peer(2, 0.02, "stage-1"), peer(3, 0.03, "stage-1")
    check((20, job(*stages, peer(4, 0.0, "stage-2"))), alerts={19: []})


def test_memory_counts_tensors_and_not_the_cache():
    full = rank(allocator=Allocator(70 * GIB, 79 * GIB, 78 * GIB, 0, 0))
    text = "Workload llm of vision uses up to 97.5% of a device's memory."
    check(
        (17, job(full, rank(1, name="cached"), memory_used_bytes=79 * GIB)),
        alerts={14: [], 16: [firing("MemoryNearlyFull", text, **LLM)]},
    )


def test_memory_that_grows():
    def leaking(number, name, hours):
        return rank(number, name=name, memory=MemoryOutlook(GIB, None, 1e6, hours * 3600))

    text = "Workload llm of vision will fill a device's memory in 2h 0m 0s at this rate."
    check(
        (17, job(leaking(0, "llm", 2), leaking(1, "slowly", 100))),
        alerts={14: [], 16: [firing("MemoryGrowing", text, **LLM)]},
    )
