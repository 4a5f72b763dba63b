"""What the daemon's child processes need. They run in `/`."""

import ctypes
import os
import signal
import sys
from pathlib import Path

import stepwatch

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def child_environment() -> dict[str, str]:
    """Lets a child import this very Stepwatch, wherever the daemon was started."""
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    root = Path(stepwatch.__file__).absolute().parents[1]
    if root.name not in ("site-packages", "dist-packages"):  # these must stay behind the standard library
        paths.insert(0, str(root))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONSAFEPATH": "1"}
