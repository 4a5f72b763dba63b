from msgspec.structs import replace

from stepwatch.analysis.diagnose.stragglers import blame_stragglers, find_stragglers
from tests.analysis.simulation import ALL_REDUCE, CUDA, GEMM, window


def rank(folder, number, *, kernel=500, count=20, name=GEMM, python=0, peer_group=None):
    """Steps of 60 ms, of which a collective fills what the rank's own work leaves."""

    def loop(job):
        job.python(python, 20)
        job.model(kernel, count, name)
        job.launch(60_000 - python - 2 * count * kernel, 11, name=ALL_REDUCE)
        job.synchronize(12)

    return replace(window(folder, loop, facts=replace(CUDA, peer_group=peer_group)), rank=number)


def test_the_rank_that_waits_least_is_named_with_its_own_cause(tmp_path):
    ranks = [rank(tmp_path, 0), rank(tmp_path, 1, python=36_000), rank(tmp_path, 2)]
    (found,) = find_stragglers(ranks)
    assert (found.rank, found.cause, found.where, found.peers) == (1, "host_code", "train.py:20", (0, 2))
    blamed = [blame_stragglers(each, [found]) for each in ranks]
    assert [each.cause for each in blamed] == ["straggler", "host_code", "straggler"]
    assert abs(sum(blamed[0].ledger.values()) - 1) < 1e-9
    assert abs(blamed[0].ledger["straggler"] - 0.6) < 0.03


def test_a_slow_card_is_a_straggler(tmp_path):
    (found,) = find_stragglers([rank(tmp_path, 0), rank(tmp_path, 1, kernel=1400)])
    assert (found.rank, found.cause) == (1, "none")


def test_equal_ranks_and_heavier_stages_are_none(tmp_path):
    light = [rank(tmp_path, 0), rank(tmp_path, 1)]
    assert find_stragglers(light) == []
    assert find_stragglers([*light, rank(tmp_path, 2, count=56)]) == []
    assert find_stragglers([*light, rank(tmp_path, 2, kernel=1400, name=GEMM.replace("128x", "256x"))]) == []
    assert (
        find_stragglers([rank(tmp_path, 0, peer_group="a"), rank(tmp_path, 1, kernel=1400, peer_group="b")])
        == []
    )
