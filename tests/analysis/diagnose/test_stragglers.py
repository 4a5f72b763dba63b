from itertools import cycle

import pytest
from msgspec.structs import replace

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.diagnose.stragglers import compare_ranks, describe_straggler, find_stragglers
from stepwatch.analysis.fixes.ranks.comparison import Peer
from stepwatch.analysis.runs.summary import summary_of
from stepwatch.records.ranks import Member, RankRecord
from stepwatch.records.runs import Rank
from tests.analysis.simulation import ALL_REDUCE, CUDA, GEMM, Job, window


def rank(folder, number, *, kernel=500, count=20, name=GEMM, python=0, peer_group=None, exchange=ALL_REDUCE):
    """Steps of 60 ms, of which a collective fills what the rank's own work leaves."""

    def loop(job):
        job.python(python, 20)
        job.model(kernel, count, name)
        job.launch(60_000 - python - 2 * count * kernel, 11, name=exchange)
        job.synchronize(12)

    return replace(window(folder, loop, facts=replace(CUDA, peer_group=peer_group)), rank=number)


def stragglers_in(ranks):
    return compare_ranks(ranks)[1]


def test_the_rank_that_waits_least_is_named_with_its_own_cause(tmp_path):
    ranks = [rank(tmp_path, 0), rank(tmp_path, 1, python=36_000), rank(tmp_path, 2)]
    blamed, (found,) = compare_ranks(ranks)
    assert (found.rank, found.cause, found.where, found.peers) == (1, "host_code", "train.py:20", (0, 2))
    assert [each.cause for each in blamed] == ["straggler", "host_code", "straggler"]
    assert abs(sum(blamed[0].ledger.values()) - 1) < 1e-9
    assert abs(blamed[0].ledger["straggler"] - 0.6) < 0.03
    finding = blamed[0].findings[0]
    assert (finding.fix, finding.where) == ("slow_rank", "train.py:20")
    assert finding.advice.startswith("Rank 1 holds") and finding.advice.endswith(ranks[1].findings[0].advice)
    assert finding.predicted_speedup == pytest.approx(60 / 24, rel=0.1)


def taking_turns(folder, number, kernels, step=60_000):
    """`kernels` has the length of its kernels in each step in turn."""
    lengths = cycle(kernels)

    def loop(job):
        job.model(kernel := next(lengths))
        job.launch(step - 40 * kernel, 11, name=ALL_REDUCE)
        job.synchronize(12)

    return replace(window(folder, loop, steps=7), rank=number)


def test_ranks_that_are_last_in_turn_have_uneven_work_and_steady_ones_only_communicate(tmp_path):
    turns = [[1400 if step == number else 500 for step in range(3)] for number in range(3)]
    ranks = [taking_turns(tmp_path, number, kernels) for number, kernels in enumerate(turns)]
    blamed, (found,) = compare_ranks(ranks)
    assert (found.fix, found.rank, found.peers) == ("uneven_work", None, (0, 1, 2))
    for finding in (each.findings[0] for each in blamed):
        assert (finding.cause, finding.fix, finding.where) == ("straggler", "uneven_work", None)
        assert finding.predicted_speedup == pytest.approx(60 / (32 + 4), rel=0.1)
    assert stragglers_in([taking_turns(tmp_path, number, [800]) for number in range(3)]) == []


def test_a_slow_rank_whose_peers_vary_a_little_is_no_uneven_work(tmp_path):
    kernels = [300, 600], [600, 300], [1400]
    (found,) = stragglers_in([taking_turns(tmp_path, number, each) for number, each in enumerate(kernels)])
    assert (found.fix, found.rank) == ("slow_rank", 2)


def stages(folder, *counts, **last):
    sending = {"exchange": "ncclDevKernel_SendRecv"}
    options = [{"count": count, "peer_group": str(count), **sending} for count in counts]
    options[-1] |= last
    return [rank(folder, number, **each) for number, each in enumerate(options)]


def test_a_heavier_stage_is_waste_unless_the_stages_only_take_turns(tmp_path):
    blamed, (found,) = compare_ranks(stages(tmp_path, 26, 28, 54))
    assert (found.fix, found.rank, found.peers) == ("pipeline_imbalance", 2, (0, 1))
    assert [(each.cause, each.findings[0].fix) for each in blamed[:2]] == [("straggler", found.fix)] * 2
    # Nine micro-batches: the heaviest stage's work, and a ninth of the others'.
    assert blamed[0].findings[0].predicted_speedup == pytest.approx(60 / (36 + 72 / 9), rel=0.05)
    assert stragglers_in(stages(tmp_path, 40, 41, 42)) == []
    assert stragglers_in(stages(tmp_path, 14, 45)) == []


def test_beside_a_very_light_stage_only_micro_batches_show_that_even_stages_would_gain(tmp_path):
    def split(stage, count):
        baseline = replace(stage.costs.baseline, micro_batches=count * stage.costs.baseline.steps)
        return replace(stage, costs=replace(stage.costs, baseline=baseline))

    light, even_turns = stages(tmp_path, 5, 52), stages(tmp_path, 20, 39)
    (found,) = stragglers_in([split(stage, 8) for stage in light])
    assert (found.fix, found.rank, found.saving_ratio) == ("pipeline_imbalance", 1, None)
    assert stragglers_in([split(stage, 1) for stage in light]) == []
    assert stragglers_in([split(stage, 8) for stage in even_turns]) == []


def test_a_stage_that_is_last_for_its_own_code_is_a_slow_rank(tmp_path):
    (found,) = stragglers_in(stages(tmp_path, 26, 27, python=30_000))
    assert (found.fix, found.rank, found.cause, found.where) == ("slow_rank", 1, "host_code", "train.py:20")


def test_a_slow_card_is_a_straggler(tmp_path):
    (found,) = stragglers_in([rank(tmp_path, 0), rank(tmp_path, 1, kernel=1400)])
    assert (found.rank, found.cause) == (1, "none")


def test_equal_ranks_and_other_work_that_sends_them_nothing_are_none(tmp_path):
    light = [rank(tmp_path, 0), rank(tmp_path, 1)]
    assert stragglers_in(light) == []
    assert stragglers_in([*light, rank(tmp_path, 2, count=56)]) == []
    assert stragglers_in([*light, rank(tmp_path, 2, kernel=1400, name=GEMM.replace("128x", "256x"))]) == []
    assert (
        stragglers_in([rank(tmp_path, 0, peer_group="a"), rank(tmp_path, 1, kernel=1400, peer_group="b")])
        == []
    )


def test_a_loss_that_all_ranks_have_is_not_the_stragglers_reason(tmp_path):
    ranks = [rank(tmp_path, 0, python=20_000, kernel=300), rank(tmp_path, 1, python=20_000, kernel=900)]
    (found,) = stragglers_in(ranks)
    assert (ranks[1].cause, found.rank, found.cause, found.where) == ("host_code", 1, "none", None)


def test_no_reason_is_given_where_none_stands_out(tmp_path):
    fast, slow = rank(tmp_path, 0), rank(tmp_path, 1)
    spread = {"useful": 0.35, "communication": 0.35, "gc": 0.1, "input": 0.1, "sync": 0.1}
    (found,) = stragglers_in([fast, replace(slow, ledger=spread)])
    assert found.cause == "unknown" and "because" not in describe_straggler(found)


def test_each_folder_of_a_ranks_traces_is_compared_by_itself(tmp_path):
    fast, slow = rank(tmp_path, 0), rank(tmp_path, 1, python=36_000)
    traces = {"a/0": fast, "a/1": replace(fast, rank=1), "b/0": fast, "b/1": slow}
    compared, (found,) = compare_ranks([replace(each, source=name) for name, each in traces.items()])
    assert found.source == "b/1"
    assert [each.cause for each in compared] == ["communication", "communication", "straggler", "host_code"]


def one_step(folder, number, *, early=0, python=0):
    """Without the agent. The collective also waits for as long as this rank began before the last."""
    job = Job()
    job.python(python, 20)
    job.model()
    job.launch(early + 15_000 - python, 11, name=ALL_REDUCE)
    job.synchronize(12)
    job.mark_step(job.marks[0], job.now)
    (folder / "trace.json").write_bytes(job.raw_trace())
    return replace(analyze_file(folder / "trace.json"), rank=number)


def test_a_rank_that_only_began_to_record_later_holds_nobody_back(tmp_path):
    ranks = [one_step(tmp_path, number, early=early) for number, early in enumerate((40_000, 30_000, 0))]
    compared, stragglers = compare_ranks(ranks)
    assert stragglers == []
    assert [each.ledger for each in compared] == [pytest.approx(ranks[2].ledger)] * 3
    assert "leaves out 40 ms" in compared[0].notes[0]


def test_a_late_start_hides_no_real_straggler(tmp_path):
    (found,) = stragglers_in([one_step(tmp_path, 0), one_step(tmp_path, 1, early=30_000, python=14_000)])
    assert (found.rank, found.cause) == (1, "host_code")


def test_a_rank_that_waits_much_itself_is_blamed_only_if_no_other_is_out_of_sight():
    def blamed(world_size, *waits):
        ledgers = ({"communication": wait, "useful": 1 - wait} for wait in waits)
        peers = [Peer(rank=n, stage="", world_size=world_size, ledger=each) for n, each in enumerate(ledgers)]
        return [each.rank for each in find_stragglers(peers)]

    assert (blamed(2, 0.6, 0.8), blamed(3, 0.6, 0.8), blamed(3, 0.1, 0.8)) == ([0], [], [0])


def test_a_runs_summary_leads_with_the_slow_ranks_own_cause(tmp_path):
    ranks, (found,) = compare_ranks([rank(tmp_path, n, python=36_000 * (n == 1)) for n in range(4)])
    member = Member(
        **dict.fromkeys(("process", "tenant", "owner", "name", "run", "token", "job_id"), "a"),
        started_at=0.0,
        run_started_at=0.0,
    )
    accounts = (
        Rank(rank=n, started_at=0.0, device_seconds=9.0, ledger=each.ledger, findings=each.findings)
        for n, each in enumerate(ranks)
    )
    run = summary_of([RankRecord(member=member, rank=each, straggler=found) for each in accounts], "a")
    assert run.ledger["straggler"] > run.ledger["host_code"]
    assert (run.straggler, run.cause, run.findings[0].where) == (found, "host_code", "train.py:20")
