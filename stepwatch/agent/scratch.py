"""Temporary folders inside the job."""

import tempfile


def new_folder() -> str:
    try:
        return tempfile.mkdtemp(prefix="stepwatch-")
    except OSError:  # a container with a read-only root still has this
        return tempfile.mkdtemp(prefix="stepwatch-", dir="/dev/shm")
