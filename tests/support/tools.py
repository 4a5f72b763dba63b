"""Finding the real programs and the public data that tests use."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require_tool(*names):
    """The path of the first of these programs that is installed. Under CI a missing one is a failure."""
    search = os.pathsep.join([os.environ.get("PATH", ""), str(ROOT / ".tools" / "bin")])
    for name in names:
        if found := shutil.which(name, path=search):
            return found
    return missing(names[0])


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def build_library(library, source, *flags, compiler="gcc"):
    """Compiles a shared library from a file, or from C text."""
    inputs, text = ([source], None) if isinstance(source, Path) else (["-xc", "-"], source)
    command = [require_tool(compiler), "-shared", "-fPIC", *flags, "-o", library, *inputs]
    subprocess.run(command, input=text, text=True, check=True)


def corpus(relative):
    """A path in the folder of public sample files, which is not part of the project."""
    folder = os.environ.get("STEPWATCH_CORPUS")
    if not folder:
        pytest.skip("STEPWATCH_CORPUS is not set")
    return Path(folder) / relative
