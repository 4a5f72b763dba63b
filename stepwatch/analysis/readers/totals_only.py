"""The analysis of a report that has totals, but no timeline to make a ledger from."""

from collections.abc import Iterable

from stepwatch.records.analysis import Analysis, Kernel


def summary(format_name: str, kernels: Iterable[Kernel], *notes: str) -> Analysis:
    ranked = tuple(sorted(kernels, key=lambda kernel: (-kernel.seconds, kernel.name)))
    return Analysis(
        format=format_name,
        steps=None,
        step_seconds=None,
        kernel_count=sum(kernel.calls for kernel in ranked),
        kernel_seconds=sum((kernel.seconds for kernel in ranked), 0.0),
        busy_seconds=None,
        idle_seconds=None,
        communication_overlap_ratio=None,
        kernels=ranked,
        operators=(),
        cause="unknown",
        findings=(),
        ledger={},
        notes=notes,
    )
