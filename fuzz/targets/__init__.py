"""Each module has a table `TARGETS`."""

from importlib import import_module

from fuzz.target import Target

_MODULES = ("traces", "configuration", "node", "web", "daemon_side", "connection", "database", "agent_side")


def load_all() -> dict[str, Target]:
    tables = (import_module(f"{__name__}.{module}").TARGETS for module in _MODULES)
    return {name: target for table in tables for name, target in table.items()}


def check_seeds(name: str) -> int:
    """Runs a target on its valid inputs alone, which needs no atheris. Gives their number."""
    target = load_all()[name]
    seeds = list(target.seeds())
    for seed in seeds:
        target.check(seed)
    return len(seeds)
