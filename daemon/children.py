"""The environment of the daemon's child processes, which run in `/`."""

import os
from pathlib import Path

import stepwatch


def child_environment() -> dict[str, str]:
    """Lets a child import this very Stepwatch, wherever the daemon was started."""
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    root = Path(stepwatch.__file__).absolute().parents[1]
    if root.name not in ("site-packages", "dist-packages"):  # these must stay behind the standard library
        paths.insert(0, str(root))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONSAFEPATH": "1"}
