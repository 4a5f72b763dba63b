"""What to change. Each name in `FixName` has a module here, with `applies(cause, evidence)`."""

from importlib import import_module
from typing import get_args

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.records.analysis import CauseName, FixName

_FIXES = {name: import_module(f"{__name__}.{name}") for name in get_args(FixName)}


def fix_for(cause: CauseName, evidence: Evidence) -> FixName | None:
    """The first for which this job gives evidence."""
    return next((name for name, fix in _FIXES.items() if fix.applies(cause, evidence)), None)
