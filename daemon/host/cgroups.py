"""Where a process runs, from its cgroups: in a container, a pod, a Slurm job, or on the host."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

PROC = Path("/proc")
# The kernel's fixed inodes of the first namespaces.
_HOST_NAMESPACES = {"pid": "pid:[4026531836]", "cgroup": "cgroup:[4026531835]"}

# Segments, not prefixes: from inside a cgroup namespace, paths start with /.. and lack their beginning.
_CONTAINER = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
_POD = re.compile(r"[/-]pod[0-9a-f_-]{32,36}(?:\.slice)?[/:]")
_USER_MANAGER = re.compile(r"/user@(\d+)\.service/")
_SLURM_JOB = re.compile(
    r"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)/(?:job_(\d+)|(s[0-9A-Z]{8,32}))(?:/|$)"
)
_HOST = re.compile(r"(?:/\.\.)*(?:/?|/init\.scope|/user\.slice.*|/system\.slice(?:/.*\.service(?:/.*)?)?)")


@dataclass(frozen=True)
class Place:
    container: str = ""  # its id
    in_pod: bool = False
    slurm_job: str = ""
    rootless_uid: int | None = None  # the user whose own container this is
    recognised: bool = True
    outside: bool = False  # of the daemon's cgroup namespace


def in_host_namespace(kind: str, proc: Path = PROC) -> bool:
    try:
        return os.readlink(proc / "self" / "ns" / kind) == _HOST_NAMESPACES[kind]
    except OSError:
        return False


def place_of(pid: int, proc: Path = PROC) -> Place | None:
    """None if the process is gone or hidden."""
    try:
        lines = (proc / str(pid) / "cgroup").read_text(errors="replace").split("\n")
    except OSError:
        return None
    # Version 1 has a line for each controller, and a runtime need not use them all.
    paths = [line.split(":", 2)[-1] for line in lines if line]
    places = [_place(path) for path in paths] or [Place()]
    best = max(places, key=lambda p: (p.in_pod, bool(p.slurm_job), bool(p.container), not p.recognised))
    return replace(best, outside=any(path.startswith("/..") for path in paths))


def _place(path: str) -> Place:
    # A container, a job or a user can name the cgroups below its own as it likes: the outermost decides.
    container = _CONTAINER.search(path)
    identity, above = (container[0], path[: container.start()]) if container else ("", path)
    manager, job = _USER_MANAGER.search(above), _SLURM_JOB.search(above)
    if manager and not (job and job.start() < manager.start()):
        return Place(identity, rootless_uid=int(manager[1]) if identity else None)
    if job:
        return Place(identity, slurm_job=job[1] or job[2])
    in_pod = bool(_POD.search(above))
    return Place(identity, in_pod, recognised=bool(identity or _HOST.fullmatch(path)))
