"""Stepwatch: which accelerators are wasted, why, and at which line of code."""

from stepwatch.agent.api import section, start, step

__all__ = ["section", "start", "step"]
__version__ = "0.1.0"
