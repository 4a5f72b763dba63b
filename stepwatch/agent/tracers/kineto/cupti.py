"""The process's CUPTI: detaching it after a window, and leaving it fit for the job's own tools."""

import atexit
import ctypes
import os
import sys

from stepwatch.agent.process.files import new_folder, read_bytes, remove_folder

PROTON = "triton.profiler"
# These subscribe outside torch.profiler, and a detach would cut them off. torch's monitor uses the first.
OTHER_USERS = ("cupti", PROTON)
# Even detached, a CUPTI of this release keeps every other copy from attaching. 12.8 does not.
FIRST_EXCLUSIVE_RELEASE = 13

# The newest interface, that of CUPTI 13.5, with which profiles were seen to be whole after a detach.
NEWEST_TESTED_VERSION = 130599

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


def survives_detaching() -> bool:
    """torch's source warns that a later CUPTI may record nothing once it has been finalised."""
    versions = []
    for copy in _copies or _loaded_copies():
        copy.cuptiGetVersion(ctypes.byref(version := ctypes.c_uint32()))
        versions.append(version.value)
    return max(versions, default=0) <= NEWEST_TESTED_VERSION


def _loaded_copies() -> list[ctypes.CDLL]:
    """Every copy: torch may use any of them, and finalising an idle one succeeds but detaches nothing."""
    maps = read_bytes("/proc/self/maps").splitlines()
    paths = {os.fsdecode(line.split(maxsplit=5)[-1]) for line in maps if b"/libcupti" in line}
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
            remove_folder(folder)
