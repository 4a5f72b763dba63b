"""Loads an optimiser from the standard input where Stepwatch cannot be imported, and prints its step."""

import pickle
import sys

sys.modules["stepwatch"] = None
print(pickle.load(sys.stdin.buffer).step())
