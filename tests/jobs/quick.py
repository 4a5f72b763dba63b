"""A job imports this first. Collections over torch's modules would take a third of a short job's time."""

import atexit
import gc
import importlib
import sys

gc.disable()
importlib.import_module("torch._dynamo")
gc.freeze()
gc.enable()
if "triton" in sys.modules:  # it reports objects that are still frozen at the exit as leaks
    atexit.register(gc.unfreeze)

torch = sys.modules["torch"]
