"""The process's CUPTI: detaching it after a window, and leaving it fit for the job's own tools."""

from __future__ import annotations

import atexit
import ctypes
import os
import shutil
import sys

from stepwatch.agent.scratch import new_folder

PROTON = "triton.profiler"
# These subscribe outside torch.profiler, and a detach would cut them off. torch's monitor uses the first.
OTHER_USERS = ("cupti", PROTON)
# Even detached, a CUPTI of this release keeps every other copy from attaching. 12.8 does not.
FIRST_EXCLUSIVE_RELEASE = 13

_copies: list[ctypes.CDLL] = []


def detach() -> bool:
    """Left attached, CUPTI slows every later kernel launch. The device must be idle."""
    if not _copies:
        _copies.extend(_loaded_copies())
    statuses = []
    for copy in _copies:
        copy.cuptiActivityFlushAll(1)
        statuses.append(copy.cuptiFinalize())
    return set(statuses) == {0}


def _loaded_copies() -> list[ctypes.CDLL]:
    """Every copy: torch may use any of them, and finalising an idle one succeeds but detaches nothing."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line.split(maxsplit=5)[-1].rstrip("\n") for line in maps if "/libcupti" in line}
    return [ctypes.CDLL(path) for path in sorted(paths)]


def share_with_proton() -> None:
    """Proton brings its own copy, which would raise at its start if a window has used torch's."""
    if not _copies:
        return
    release = int(sys.modules["torch"].version.cuda.split(".")[0])
    if release < FIRST_EXCLUSIVE_RELEASE:
        return
    torchs = ctypes.CDLL(f"libcupti.so.{release}", os.RTLD_NOLOAD)
    path = next(copy._name for copy in _copies if copy._handle == torchs._handle)
    folder, owner = new_folder(), os.getpid()
    os.symlink(path, os.path.join(folder, "libcupti.so"))  # the only name that Proton looks for
    os.environ["TRITON_CUPTI_LIB_PATH"] = folder

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
