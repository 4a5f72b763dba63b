"""The compiler runs again and again, after the start."""

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.fixes.fix import Fix
from stepwatch.records.analysis import CauseName


class Recompiles(Fix, name="recompiles"):
    causes = ("compile",)

    def applies(self, cause: CauseName, evidence: Evidence) -> bool:
        return evidence.facts.recompiles >= thresholds.RECOMPILES

    def describe(self, evidence: Evidence) -> str:
        return f"It has compiled in {evidence.facts.recompiles} steps after the first."

    def advise(self, evidence: Evidence) -> str:
        return (
            "Pad the inputs to a few fixed shapes, or compile with dynamic=True, and pass numbers that "
            "change as tensors. TORCH_LOGS=recompiles shows what changes."
        )

    def saving(self, cause: CauseName, evidence: Evidence) -> float:
        """The compiler's garbage goes with it. Collections that are a finding of their own may not."""
        collecting = evidence.ledger.get("gc", 0.0)
        return evidence.ledger[cause] + (collecting if collecting < thresholds.FINDING_SHARE else 0.0)
