"""The processes that hold a device, and what the daemon may learn of them. All of this can block."""

import contextlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import psutil

from stepwatch.daemon.host.tenants import Peer, identify
from stepwatch.daemon.messages import Hello
from stepwatch.daemon.outside import spy
from stepwatch.daemon.outside.identity import hello_of, looks_like_python
from stepwatch.daemon.outside.target import Target
from stepwatch.daemon.owners import holding
from stepwatch.records.devices import Device


@dataclass
class Stranger:
    """A process that holds a device and does not speak to the daemon."""

    target: Target
    peer: Peer
    device_uuid: str
    found_at: float
    is_new: bool  # it took the device while the daemon was running
    hello: Hello | None = None  # None if it is not to be sampled
    why_not: str = ""  # if its user would want to know
    sampled_at: float = 0.0


def holders(
    devices: Sequence[Device], pids: Collection[int] | None, known: Collection[int]
) -> dict[int, str]:
    """By their open files. `pids` of None stands for all processes. The `known` ones need no second check."""
    found = holding.by_open_files(psutil.pids() if pids is None else pids, devices)
    return {
        pid: uuid
        for pid, uuid in found.items()
        if pid in known or (holding.has_context(pid, uuid, devices) and not _is_bystander(pid, found))
    }


def _is_bystander(pid: int, others: Collection[int]) -> bool:
    """A daemon's child only reads the device. A loader's workers have inherited what their parent holds."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        command, parent = process.cmdline(), process.ppid()
        is_ours = any(part.startswith("stepwatch.daemon.") for part in command)
        return is_ours or (parent in others and psutil.Process(parent).cmdline() == command)
    return False


def meet(pid: int, device_uuid: str, now: float, *, is_new: bool, other_users: bool) -> Stranger | None:
    try:
        process = psutil.Process(pid)
        uid, is_python = process.uids().effective, looks_like_python(process)
    except psutil.Error:
        return None
    stranger = Stranger(Target(process), identify(uid, pid), device_uuid, now, is_new)
    if uid != os.geteuid() and not other_users:
        why_not = f"process {pid} is another user's; set outside_sampling to all, or use `stepwatch run`"
    else:
        try:
            stranger.hello, why_not = hello_of(process), ""
        except psutil.AccessDenied:
            why_not = str(spy.refusal(pid))
        except psutil.Error:
            return None
    stranger.why_not = why_not if is_python else ""
    return stranger


def listens(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(each.status == psutil.CONN_LISTEN for each in psutil.Process(pid).net_connections())
    return False
