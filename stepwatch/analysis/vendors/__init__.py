"""Advice that differs by vendor. Each module has `made(facts)` and `adapt(advice, cause, kernel)`."""

from stepwatch.analysis.vendors import ascend, nvidia
from stepwatch.records.analysis import CauseName
from stepwatch.records.job import JobFacts

_VENDORS = (nvidia, ascend)


def for_vendor(advice: str, cause: CauseName, facts: JobFacts, kernel: str | None) -> str:
    return next((vendor.adapt(advice, cause, kernel) for vendor in _VENDORS if vendor.made(facts)), advice)
