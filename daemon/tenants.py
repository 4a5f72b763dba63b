"""Who is at the other end of the socket. It comes from the kernel, so a client cannot choose it."""

import functools
import os
import pwd
import re
import socket
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

_CONTAINER_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")


@dataclass(frozen=True)
class Tenant:
    """A user in a container: most pods run as root, so the uid alone tells nothing."""

    uid: int
    container: str = ""  # empty on the host

    @property
    def key(self) -> str:
        return f"{self.uid}:{self.container}"

    def sees(self, tenant_key: str) -> bool:
        return self.sees_all or self.key == tenant_key

    @property
    def sees_all(self) -> bool:
        return self in (Tenant(0), own_tenant())


@dataclass(frozen=True)
class Peer:
    tenant: Tenant
    pid: int | None  # None if the process is in a PID namespace that the daemon cannot see


@functools.cache
def own_tenant() -> Tenant:
    return Tenant(os.geteuid(), container_of(os.getpid()) or "")


def peer_of(connection: socket.socket) -> Peer:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        pid, uid, _ = struct.unpack("iII", credentials)
        container = container_of(pid) if pid else None
        # A process that cannot be looked up must not pass for one on the host.
        return Peer(Tenant(uid, "unknown" if container is None else container), pid or None)
    # macOS: SOL_LOCAL with LOCAL_PEERCRED (a struct xucred) and LOCAL_PEERPID.
    _, uid = struct.unpack_from("II", connection.getsockopt(0, 1, 76))
    return Peer(Tenant(uid), connection.getsockopt(0, 2))


def container_of(pid: int, proc: Path = Path("/proc")) -> str | None:
    """The container's id, "" on the host, and None if it cannot be told."""
    try:
        cgroups = (proc / str(pid) / "cgroup").read_text(errors="replace")
    except OSError:
        return None
    # The outermost: a container can name the cgroups below its own as it likes.
    found = _CONTAINER_ID.search(cgroups)
    return found[0] if found else ""


@functools.lru_cache(maxsize=1024)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
