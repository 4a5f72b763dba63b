"""Files and temporary folders, as used on the job's own thread."""

import os
import tempfile
from functools import partial

from stepwatch.agent.process.errors import ignoring


def read_bytes(path: str) -> bytes:
    """With no file object, which would print a warning if the error of a signal handler dropped it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        size = max(1 << 16, os.fstat(descriptor).st_size)
        return b"".join(iter(partial(os.read, descriptor, size), b""))
    finally:
        os.close(descriptor)


def new_folder() -> str:
    with ignoring(OSError):
        return tempfile.mkdtemp(prefix="stepwatch-")
    # A container with a read-only root still has this one.
    return tempfile.mkdtemp(prefix="stepwatch-", dir="/dev/shm")


def remove_folder(folder: str) -> None:
    """It may hold only files."""
    with ignoring(OSError):
        for name in os.listdir(folder):
            os.unlink(os.path.join(folder, name))
        os.rmdir(folder)
