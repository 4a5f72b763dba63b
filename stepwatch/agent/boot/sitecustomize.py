"""Starts Stepwatch's agent in every Python process that has this folder on PYTHONPATH.

Any Python 3 may run this file, so its syntax stays old.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _load(spec: "Any") -> None:
    from importlib.util import module_from_spec

    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)


def _start_agent() -> None:
    from importlib.util import find_spec, spec_from_file_location

    # An installed Stepwatch comes first: the bundled copy has no commands, and must not hide it.
    installed = find_spec("stepwatch")
    if installed is None or installed.origin is None:
        package = os.path.join(_FOLDER, "lib", "stepwatch")
        if not os.path.isdir(package):
            package = os.path.dirname(os.path.dirname(_FOLDER))
        _load(spec_from_file_location("stepwatch", os.path.join(package, "__init__.py")))
    import stepwatch

    stepwatch.start()


def _run_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    # Only the entries after ours, so that two such folders do not run each other for ever.
    folders = [os.path.abspath(entry) for entry in sys.path]
    later = folders[folders.index(_FOLDER) + 1 :] if _FOLDER in folders else folders
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in later if folder != _FOLDER])
    if spec is not None and spec.loader is not None:
        _load(spec)


if sys.version_info >= (3, 10):  # noqa: UP036
    try:
        _start_agent()
    except Exception as error:
        sys.stderr.write("stepwatch: the agent did not start: %r\n" % (error,))  # noqa: UP031
if __name__ == "sitecustomize":  # and not run by a .pth file
    _run_hidden_sitecustomize()
