"""Matrix products run in fp32, which the tensor cores do not do."""

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes.cause import Evidence, Inefficiency
from stepwatch.records.analysis import Part, Shares
from stepwatch.records.job import Site

_COMPUTING: tuple[Part, ...] = ("useful", "precision", "slow_kernels", "underfilled", "memory_bound")


class Precision(Inefficiency, name="precision"):
    meaning = "fp32 matrix work off the tensor cores"
    colour = "#dcb426"

    def wasted_ratio(self, evidence: Evidence) -> float:
        if evidence.mix:
            return evidence.mix.fp32_matrix_ratio * thresholds.TENSOR_CORE_SAVING
        fp32, tensor = map(evidence.counters.while_busy, ("fp32_active", "tensor_active"))
        if fp32 is None or tensor is None or fp32 < thresholds.FP32_BUSY or tensor >= thresholds.TENSOR_QUIET:
            return 0.0
        return min(1.0, fp32) * thresholds.TENSOR_CORE_SAVING

    def describe(self, share: float, evidence: Evidence) -> str:
        parts, fp32, tensor = [], evidence.counters.fp32_active, evidence.counters.tensor_active
        if mix := evidence.mix:
            parts.append(
                f"{mix.fp32_matrix_ratio:.0%} of compute time is fp32 matrix work off the tensor cores."
            )
        if fp32 is not None and tensor is not None:
            parts.append(f"FP32 activity is {fp32:.0%} and tensor activity {tensor:.0%}.")
        return " ".join(parts)

    def advise(self, evidence: Evidence) -> str:
        if evidence.facts.tf32 is False:
            return f"{evidence.option('precision')}. To stay in fp32, {evidence.option('tf32')}: TF32 is off."
        return f"{evidence.option('precision')}."

    def site(self, evidence: Evidence) -> Site | None:
        return evidence.mix.fp32_site if evidence.mix else None

    def kernel(self, evidence: Evidence) -> str | None:
        return evidence.mix.fp32_kernel if evidence.mix else None

    def remaining(self, ledger: Shares, evidence: Evidence) -> float:
        """Any matrix work may gain in full: fp32 attention is on the tensor cores, yet 14 times as slow."""
        return left_in_16_bits(ledger, evidence.mix.matrix_ratio if evidence.mix else 1.0)


def left_in_16_bits(ledger: Shares, matrix_ratio: float = 0.0) -> float:
    """The ledger counts what TF32 would save. 16 bits are faster still, and halve all other traffic.

    `matrix_ratio` of the compute time is taken for matrix work, where that is more than the ledger shows.
    """
    busy = sum(ledger.get(part, 0.0) for part in _COMPUTING)
    matrix = max(ledger["precision"] / thresholds.TENSOR_CORE_SAVING, busy * matrix_ratio)
    return 1 - matrix * (1 - 1 / thresholds.MOST_TENSOR_CORE_SPEEDUP) - max(0.0, busy - matrix) / 2
