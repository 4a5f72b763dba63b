"""Which device a process holds: by the driver's list, or by its open files where that list is no use."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence

from stepwatch.daemon.devices.vendors import VENDORS
from stepwatch.daemon.host.cgroups import PROC
from stepwatch.records.devices import Device


def devices_listing(pid: int | None, devices: Sequence[Device]) -> list[Device]:
    """The one on which the process has most memory comes first."""
    held = [
        (process.memory_bytes or 0, device)
        for device in devices
        for process in device.processes or ()
        if process.pid == pid
    ]
    return [device for _, device in sorted(held, key=lambda pair: -pair[0])]


def by_driver(devices: Sequence[Device]) -> dict[int, str]:
    pids = {process.pid for device in devices for process in device.processes or ()}
    return {pid: devices_listing(pid, devices)[0].uuid for pid in pids}


def by_open_files(pids: Iterable[int], devices: Sequence[Device]) -> dict[int, str]:
    """For a container, where drivers list the host's process ids.

    A runtime opens every card's file, and that of the card which it works on most often.
    """
    files = {
        f"{vendor.device_file}{device.minor}": device.uuid
        for vendor in VENDORS
        for device in devices
        if device.vendor == vendor.name and device.parent_uuid is None and device.processes != ()
    }
    found = {}
    for pid in pids if files else ():
        counts = Counter(files[name] for name in _open_files(pid) if name in files).most_common(2)
        if len(counts) == 1 or (counts and counts[0][1] > counts[1][1]):
            found[pid] = counts[0][0]
    return found


def has_context(pid: int, uuid: str, devices: Sequence[Device]) -> bool:
    """A monitor opens a card's files too, but maps none of its memory."""
    names = {device.vendor for device in devices if device.uuid == uuid}
    with contextlib.suppress(OSError):
        maps = (PROC / str(pid) / "maps").read_text(errors="replace")
        return any(vendor.context_file in maps for vendor in VENDORS if vendor.name in names)
    return False


def _open_files(pid: int) -> list[str]:
    """psutil lists only regular files."""
    names = []
    with contextlib.suppress(OSError):
        for link in (PROC / str(pid) / "fd").iterdir():
            with contextlib.suppress(OSError):
                names.append(os.readlink(link))
    return names
