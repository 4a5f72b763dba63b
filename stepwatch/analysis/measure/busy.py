"""What one device was doing at each moment of a span."""

from collections import Counter

from msgspec import Struct

from stepwatch.analysis.timeline.intervals import Interval, Intervals, intersect, split, subtract, union
from stepwatch.analysis.timeline.model import Work


class BusyTime(Struct, frozen=True):
    """The four sets do not overlap, and together they are the span."""

    compute: Intervals
    communication: Intervals  # with no compute beside it
    transfer: Intervals  # with neither of those beside it
    idle: Intervals


def find_busy_time(device_work: list[Work], span: Interval) -> BusyTime:
    computing, communicating, transferring = by_engine(device_work)
    compute = intersect(computing, [span])
    communication, rest = split(subtract([span], compute), communicating)
    transfer, idle = split(rest, transferring)
    return BusyTime(compute, communication, transfer, idle)


def by_engine(device_work: list[Work]) -> tuple[Intervals, Intervals, Intervals]:
    """When the device computed, communicated, and copied over the host link."""
    compute: Intervals = []
    communication: Intervals = []
    transfer: Intervals = []
    for work in device_work:
        if work.kind == "transfer":
            transfer.append((work.start, work.end))
        elif work.kernel_class == "communication":
            communication.append((work.start, work.end))
        else:
            compute.append((work.start, work.end))
    return union(compute), union(communication), union(transfer)


def by_device(all_work: list[Work]) -> list[list[Work]]:
    """Each device's work, the busiest first."""
    groups: dict[int | str, list[Work]] = {}
    busy: Counter[int | str] = Counter()
    for work in all_work:
        groups.setdefault(work.device, []).append(work)
        busy[work.device] += work.end - work.start
    return [groups[device] for device in sorted(groups, key=lambda device: (-busy[device], str(device)))]
