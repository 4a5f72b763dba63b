"""Places work under a device's roofs."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwatch.records.analysis import Analysis, Flops, RooflineEntry, Roofs

MOST_ENTRIES = 50


def entry(
    name: str,
    *,
    calls: int,
    seconds: float,
    arithmetic: str | None,
    flops: float | None,
    moved: dict[str, float],
) -> RooflineEntry:
    """From the FLOPs and the bytes by level of all its calls."""
    return RooflineEntry(
        name=name,
        calls=calls,
        seconds=seconds,
        arithmetic=arithmetic if flops else None,
        flops_per_second=None if flops is None else flops / seconds,
        bytes_per_second={level: size / seconds for level, size in moved.items()},
        intensity={level: flops / size for level, size in moved.items() if size and flops is not None},
    )


def longest(entries: Iterable[RooflineEntry]) -> tuple[RooflineEntry, ...]:
    return tuple(sorted(entries, key=lambda each: (-each.seconds, each.name))[:MOST_ENTRIES])


def under_roofs(analysis: Analysis, roofs: Roofs | None) -> Analysis:
    """With its roofline and MFU against these roofs. Those from a report's own counters stay."""
    roofline = analysis.roofline
    if roofs is None or roofline is None or roofline.bytes_source == "measured":
        return analysis
    return replace(
        analysis,
        roofline=replace(
            roofline, roofs=roofs, entries=tuple(placed(each, roofs) for each in roofline.entries)
        ),
        flops=analysis.flops and replace(analysis.flops, mfu_ratio=_mfu(analysis.flops, roofs)),
    )


def placed(work: RooflineEntry, roofs: Roofs) -> RooflineEntry:
    """Against the roof that it is nearest to, which is the lowest at its intensities."""
    memory = max(roof_ratios(work, roofs).values(), default=None)
    peak = roofs.flops_per_second.get(work.arithmetic or "")
    if memory is None or work.flops_per_second is None or (work.flops_per_second and not peak):
        return replace(work, bound=None, roof_ratio=None)
    compute = work.flops_per_second / peak if peak else 0.0
    return replace(work, bound="compute" if compute > memory else "memory", roof_ratio=max(compute, memory))


def roof_ratios(work: RooflineEntry, roofs: Roofs) -> dict[str, float]:
    """By level of memory."""
    peaks = roofs.bytes_per_second
    return {level: rate / peaks[level] for level, rate in work.bytes_per_second.items() if peaks.get(level)}


def _mfu(flops: Flops, roofs: Roofs) -> float | None:
    """The least time that the device could have taken, over the time that it took."""
    counted, peaks = flops.by_arithmetic, roofs.flops_per_second
    if flops.per_second is None or not all(peaks.get(arithmetic) for arithmetic in counted):
        return None
    whole = sum(counted.values())
    return sum((flops.per_second * part / whole / peaks[name] for name, part in counted.items()), 0.0)
