"""Runs a few lines inside a real training process, with the names of `bench.py` at hand."""

import textwrap
from pathlib import Path

from tests.support.processes import QUICK_IMPORT

BENCH = {"PYTHONPATH": Path(__file__).parent / "bench"}
# Kineto prints the first once when a thread other than the importing one is the first to profile.
_NOT_OURS = ("External init callback", "Warning", "_warn_once", "NCCL version")


def start(node, source, **environment):
    imports = QUICK_IMPORT + "import os, sys, threading, time\nfrom bench import *\n"
    return node.train(imports + textwrap.dedent(source), env=BENCH | environment)


def passes(node, source, **environment):
    """The lines assert for themselves. The agent must print nothing beside them."""
    output = start(node, textwrap.dedent(source) + "print('finished')", **environment).finish()
    lines = [line for line in output.splitlines() if not any(text in line for text in _NOT_OURS)]
    assert lines[1:] == ["finished"], output  # after the one line about the absent daemon
