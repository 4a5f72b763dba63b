"""A window has shown fp32 matrix kernels."""

from stepwatch.analysis.causes import CAUSES
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.causes.precision import left_in_16_bits
from stepwatch.analysis.fixes.fix import Fix
from stepwatch.records.analysis import CauseName


class MixedPrecision(Fix, name="mixed_precision"):
    causes = ("precision",)

    def applies(self, cause: CauseName, evidence: Evidence) -> bool:
        return evidence.mix is not None

    def advise(self, evidence: Evidence) -> str:
        return CAUSES["precision"].advise(evidence)

    def saving(self, cause: CauseName, evidence: Evidence) -> float:
        return 1 - left_in_16_bits(evidence.ledger)
