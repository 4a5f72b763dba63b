"""What changed between two analyses."""

from math import sqrt
from statistics import fmean, variance

from stepwatch.analysis import thresholds
from stepwatch.records.analysis import Analysis, Change, Comparison
from stepwatch.text import clipped, duration

_MOST_CHANGES = 10
_SUMMARY_NAME_WIDTH = 60
_NO_CHANGES: tuple[Change, ...] = ()


def compare(before: Analysis, after: Analysis) -> Comparison:
    times = _step_times(before, after)
    if times is None:
        return Comparison(
            summary="The step times cannot be compared: only one side marks steps, or one has no work.",
            before_step_seconds=before.step_seconds,
            after_step_seconds=after.step_seconds,
            change_ratio=None,
            spread_ratio=None,
            significant=None,
            before_cause=before.cause,
            after_cause=after.cause,
        )
    earlier, later = times
    spread, significant = _against_spread(before, after, earlier, later)
    causes = kernels = operators = _NO_CHANGES
    if not (before.defect or after.defect):
        smallest = thresholds.SMALLEST_CHANGE * earlier
        lines: dict[str, str | None] = {
            finding.cause: finding.where for finding in (*before.findings, *after.findings)
        }
        causes = _changes(_ledger_seconds(before, earlier), _ledger_seconds(after, later), smallest, lines)
        smallest = thresholds.SMALLEST_KERNEL_CHANGE * earlier
        kernels = _changes(_kernel_seconds(before), _kernel_seconds(after), smallest, {})
        if not (before.kernels or after.kernels):
            operators = _changes(_operator_seconds(before), _operator_seconds(after), smallest, {})
    subject = "Step time" if before.step_seconds else "Trace time"
    return Comparison(
        summary=_summary(subject, earlier, later, significant, causes, kernels or operators),
        before_step_seconds=earlier,
        after_step_seconds=later,
        change_ratio=later / earlier - 1,
        spread_ratio=spread,
        significant=significant,
        before_cause=before.cause,
        after_cause=after.cause,
        causes=causes,
        kernels=kernels,
        operators=operators,
        notes=tuple(_notes(before, after)),
    )


def _step_times(before: Analysis, after: Analysis) -> tuple[float, float] | None:
    """The best measure that both sides have."""
    if before.unprofiled_step_seconds and after.unprofiled_step_seconds:
        return before.unprofiled_step_seconds, after.unprofiled_step_seconds
    if (before.step_seconds is None) != (after.step_seconds is None):
        return None
    earlier, later = _profiled_seconds(before), _profiled_seconds(after)
    return (earlier, later) if earlier and later else None


def _profiled_seconds(analysis: Analysis) -> float | None:
    if analysis.step_durations:
        return fmean(analysis.step_durations)
    return analysis.step_seconds or (analysis.costs.seconds if analysis.costs else None)


def _against_spread(
    before: Analysis, after: Analysis, earlier: float, later: float
) -> tuple[float | None, bool | None]:
    samples = (before.step_durations, after.step_durations)
    if min(map(len, samples)) < 2:
        return None, None
    spread = sqrt(fmean(variance(sample) for sample in samples))
    # An unprofiled step time is the mean of many more steps than a window holds.
    counts = [max(len(side.step_durations), _baseline_steps(side)) for side in (before, after)]
    error = sqrt(sum(variance(sample) / count for sample, count in zip(samples, counts, strict=True)))
    noise = max(thresholds.SIGNIFICANT_ERRORS * error, thresholds.SMALLEST_CHANGE * earlier)
    return spread / earlier, abs(later - earlier) > noise


def _baseline_steps(analysis: Analysis) -> int:
    return analysis.costs.baseline.steps if analysis.costs else 0


def _ledger_seconds(analysis: Analysis, step_seconds: float) -> dict[str, float]:
    return {name: share * step_seconds for name, share in analysis.ledger.items()}


def _kernel_seconds(analysis: Analysis) -> dict[str, float]:
    return {kernel.name: kernel.seconds / (analysis.covered_steps or 1) for kernel in analysis.kernels}


def _operator_seconds(analysis: Analysis) -> dict[str, float]:
    return {row.name: (row.cpu_seconds or 0.0) / (analysis.covered_steps or 1) for row in analysis.operators}


def _changes(
    before: dict[str, float], after: dict[str, float], smallest: float, lines: dict[str, str | None]
) -> tuple[Change, ...]:
    changes = [
        Change(name, before.get(name, 0.0), after.get(name, 0.0), lines.get(name)) for name in before | after
    ]
    changes.sort(key=lambda change: (-abs(_moved(change)), change.name))
    return tuple(change for change in changes[:_MOST_CHANGES] if abs(_moved(change)) >= smallest)


def _moved(change: Change) -> float:
    return change.after_seconds - change.before_seconds


def _summary(
    subject: str,
    earlier: float,
    later: float,
    significant: bool | None,
    causes: tuple[Change, ...],
    kernels: tuple[Change, ...],
) -> str:
    line = f"{subject} went from {duration(earlier)} to {duration(later)} ({later / earlier - 1:+.1%})"
    if significant is False:
        return f"{line}, within the spread between steps."
    parts = [line]
    for changes in (causes, kernels):
        # Only what moved the same way as the step explains it.
        if change := next((change for change in changes if _moved(change) * (later - earlier) > 0), None):
            name = "useful work" if change.name == "useful" else clipped(change.name, _SUMMARY_NAME_WIDTH)
            place = f" at {change.where}" if change.where else ""
            parts.append(f"{name}{place} {'+' if _moved(change) > 0 else ''}{duration(_moved(change))}")
    return "".join(character if character.isprintable() else " " for character in "; ".join(parts)) + "."


def _notes(before: Analysis, after: Analysis) -> list[str]:
    notes = [
        f"The {label} trace is poor ({side.defect}), so causes and kernels are not compared."
        for label, side in (("earlier", before), ("later", after))
        if side.defect
    ]
    if before.step_seconds is None:
        notes.append("Neither trace marks steps, so they are compared whole and must hold the same work.")
    if before.device_name != after.device_name:
        notes.append(f"The devices differ: {before.device_name}, then {after.device_name}.")
    unprofiled = before.unprofiled_step_seconds and after.unprofiled_step_seconds
    if not unprofiled and bool(before.operators) != bool(after.operators):
        notes.append("Only one trace records operators, which slows the host.")
    return notes
