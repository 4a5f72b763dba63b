"""Where lost time goes. Each name in `CauseName` has a module here, with a class that registers itself."""

from importlib import import_module

from stepwatch.analysis.causes.cause import REGISTERED, HostCause, Inefficiency
from stepwatch.records.analysis import LOST_CAUSES

for _name in LOST_CAUSES:
    import_module(f"{__name__}.{_name}")

CAUSES = {name: REGISTERED[name] for name in LOST_CAUSES}
HOST_CAUSES = {name: cause for name, cause in CAUSES.items() if isinstance(cause, HostCause)}
INEFFICIENCIES = {name: cause for name, cause in CAUSES.items() if isinstance(cause, Inefficiency)}
