"""Whose processes run on each device."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from stepwatch.daemon.tenants import user_name
from stepwatch.readings import Device, DeviceProcess, Holder

UNKNOWN_OWNER = "unknown"
# The kernel's fixed inode of the first PID namespace.
_HOST_PID_NAMESPACE = "pid:[4026531836]"


def in_host_pid_namespace(proc: Path = Path("/proc")) -> bool:
    """Drivers report the host's process ids, which mean other processes in any other namespace."""
    try:
        return os.readlink(proc / "self" / "ns" / "pid") == _HOST_PID_NAMESPACE
    except OSError:
        return False


def holders_of(devices: Iterable[Device], proc: Path = Path("/proc")) -> tuple[Holder, ...]:
    pids_are_ours = in_host_pid_namespace(proc)
    groups: defaultdict[tuple[str, str], list[DeviceProcess]] = defaultdict(list)
    for device in devices:
        for process in device.processes or ():
            owner = _owner_of(process.pid, proc) if pids_are_ours else UNKNOWN_OWNER
            groups[device.uuid, owner].append(process)
    return tuple(_holder(uuid, owner, processes) for (uuid, owner), processes in groups.items())


def _owner_of(pid: int, proc: Path) -> str:
    try:
        return user_name((proc / str(pid)).stat().st_uid)
    except OSError:
        return UNKNOWN_OWNER


def _holder(uuid: str, owner: str, processes: list[DeviceProcess]) -> Holder:
    memory = [process.memory_bytes for process in processes if process.memory_bytes is not None]
    busy = [process.utilization for process in processes if process.utilization is not None]
    return Holder(
        uuid=uuid,
        owner=owner,
        processes=len(processes),
        memory_bytes=sum(memory) if memory else None,
        utilization=min(1.0, sum(busy)) if busy else None,
    )
