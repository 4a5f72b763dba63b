"""One stage has more work, so the other stages wait for it."""

from collections.abc import Sequence

from msgspec.structs import replace

from stepwatch.analysis import thresholds
from stepwatch.analysis.fixes.ranks import slow_rank
from stepwatch.analysis.fixes.ranks.comparison import Peer, RankFix, mean_wait
from stepwatch.records.distributed import Straggler


def find(stages: Sequence[Sequence[Peer]]) -> Straggler | None:
    """A stage that is last for another reason than its work, such as its loader, is a slow rank."""
    heaviest = min(stages, key=mean_wait)
    others = [peer for stage in stages if stage is not heaviest for peer in stage]
    found = slow_rank.find(min(heaviest, key=lambda peer: peer.wait), others)
    if found is None or found.cause == "unknown":
        return None
    sees_all = heaviest[0].world_size == len(heaviest) + len(others)
    if found.cause != "none":
        return found if sees_all else replace(found, saving_ratio=None)
    found = replace(found, fix="pipeline_imbalance", saving_ratio=None)
    if not sees_all:
        return found
    # Even stages save only in so far as they overlap. With one micro-batch, they only take turns.
    own_wait, others_work = mean_wait(heaviest), sum(1 - peer.wait for peer in others) / len(heaviest)
    overlap = max(0.0, 1 - own_wait / others_work) if others_work > 0 else 0.0
    saving = (mean_wait([*heaviest, *others]) - own_wait) * overlap
    if saving >= thresholds.STRAGGLER_LEAD / 3:
        return replace(found, saving_ratio=saving)
    # Beside very light stages, the cost of the sends alone makes it look as if they took turns.
    return found if others_work < thresholds.LIGHT_STAGES and _splits_steps(heaviest[0]) else None


def _splits_steps(peer: Peer) -> bool:
    return any(each.costs and each.costs.baseline.micro_batches_a_step >= 2 for each in peer.windows)


class PipelineImbalance(RankFix, name="pipeline_imbalance"):
    advice = "Move layers from that stage to the others. Count the embedding and the loss as layers too."

    def headline(self, straggler: Straggler) -> str:
        return f"The stage of rank {straggler.rank} has more work than the others, which wait for it."
