"""Who is at the other end of the socket. It comes from the kernel, so a client cannot choose it."""

import functools
import os
import re
import socket
import struct
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.daemon.host.cgroups import PROC, Place, in_host_namespace, place_of

_OWN_CONTAINER = "own"
_STRANGER = "unknown-"


@dataclass(frozen=True)
class Tenant:
    """A user in a container: most pods run as root, so the uid alone tells nothing."""

    uid: int
    container: str = ""  # empty on the host
    # Whose limits it draws on, where its user could make any number of tenants.
    share: str = field(default="", compare=False)

    @property
    def key(self) -> str:
        return f"{self.uid}:{self.container}"

    @property
    def quota_key(self) -> str:
        return self.key if self.sees_all else self.share or self.key

    def sees(self, tenant_key: str) -> bool:
        return self.sees_all or self.key == tenant_key

    @property
    def sees_all(self) -> bool:
        own = own_tenant()
        # A whole machine may be a container, with the daemon under a user of its own.
        return self in (Tenant(0), own, Tenant(0, own.container))


@dataclass(frozen=True)
class Peer:
    tenant: Tenant
    pid: int | None  # None if the process is in a PID namespace that the daemon cannot see
    place: Place | None = None  # None if the process cannot be looked up


@functools.cache
def own_tenant() -> Tenant:
    return identify(os.geteuid(), os.getpid()).tenant if sys.platform == "linux" else Tenant(os.geteuid())


def peer_of(connection: socket.socket) -> Peer:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        pid, uid, _ = struct.unpack("iII", credentials)
        return identify(uid, pid)
    # macOS: SOL_LOCAL with LOCAL_PEERCRED (a struct xucred) and LOCAL_PEERPID.
    _, uid = struct.unpack_from("II", connection.getsockopt(0, 1, 76))
    return Peer(Tenant(uid), connection.getsockopt(0, 2), Place())


def identify(uid: int, pid: int, proc: Path = PROC) -> Peer:
    """`pid` is 0 for a process outside the daemon's PID namespace."""
    place = place_of(pid, proc) if pid else None
    container = _container(uid, pid, place, proc) if place else None
    if place is None or container is None:
        # It must pass neither for a process on the host nor for another like it. But strangers of one
        # uid share their limits, or each new connection would bring its own.
        return Peer(Tenant(uid, _STRANGER + uuid.uuid4().hex, f"{uid}:{_STRANGER}"), pid or None, place)
    return Peer(Tenant(uid, container, _share(uid, container, place, proc)), pid, place)


def _share(uid: int, container: str, place: Place, proc: Path) -> str:
    if place.container and (place.rootless_uid is not None or place.slurm_job):
        # A user can start containers at will.
        return Tenant(uid if place.rootless_uid is None else place.rootless_uid).key
    # A container's root can take any uid. The daemon's own container is its host, with separate users.
    own = place_of(os.getpid(), proc) if place.container else None
    return container if place.container and not (own and own.container == place.container) else ""


def _container(uid: int, pid: int, place: Place, proc: Path) -> str | None:
    if place.container:
        # A user could give a cgroup of their own the id of someone else's container.
        self_named = place.rootless_uid is not None or place.slurm_job
        return f"user-{place.container}" if self_named else place.container
    if uid == 0 and (place.in_pod or _in_inner_pid_namespace(pid, proc)):
        # Root in a container that has no id, such as LXC's, is not the host's root.
        try:
            return os.readlink(proc / str(pid) / "ns" / "pid") if not place.in_pod else None
        except OSError:
            return None
    # Inside a cgroup namespace the daemon's own container has no id, and all else lies above it.
    return "" if place.outside or in_host_namespace("cgroup", proc) else _OWN_CONTAINER


def _in_inner_pid_namespace(pid: int, proc: Path) -> bool:
    try:
        status = (proc / str(pid) / "status").read_text(errors="replace")
    except OSError:
        return True
    return bool(re.search(r"^NSpid:\t\d+\t\d", status, re.MULTILINE))
