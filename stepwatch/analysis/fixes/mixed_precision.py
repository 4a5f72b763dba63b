"""A window has shown fp32 matrix kernels."""

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.records.analysis import CauseName


def applies(cause: CauseName, evidence: Evidence) -> bool:
    return cause == "precision" and evidence.mix is not None
