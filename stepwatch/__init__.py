"""Stepwatch: which accelerators are wasted, why, and at which line of code."""

__version__ = "0.1.0"
