"""Takes the name in MISSING out of torch before the agent can see it, as a later release might."""

import importlib
import os
import sys

if "doctor" not in sys.orig_argv:
    module, _, name = os.environ["MISSING"].rpartition(".")
    vars(importlib.import_module(module)).pop(name)
