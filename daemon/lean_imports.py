"""Imports libraries without what only their unused features need. Each module costs memory on every node.

Only that one import goes without: whoever asks for such a module later gets the real one. These change
`sys.modules` for a moment, so call them before any thread starts.
"""

import importlib
import sys
from collections.abc import Mapping
from types import ModuleType


class _Blank(type):
    """A class that serves as a base, an annotation or a default, and fails if it is used."""

    def __getattr__(cls, name: str) -> "_Blank":
        return _blank(cls.__name__, name)

    def __call__(cls, *_arguments: object, **_keywords: object) -> None:
        raise ImportError(f"{cls.__name__} was left out to save memory")


def _blank(owner: str, name: str) -> _Blank:
    if name.startswith("_"):
        raise AttributeError(name)
    return _Blank(f"{owner}.{name}", (), {})


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> _Blank:
        return _blank(self.__name__, name)


def import_without_optional(module: str, *optional: str) -> None:
    """For modules that the library itself can do without."""
    _import_with(module, dict.fromkeys(optional))


def import_without(module: str, *unused: str, answers: Mapping[str, object] | None = None) -> None:
    """`answers` has, by name, the few things in them that the library calls while it is being imported."""
    stand_ins = {name: _StandIn(name) for name in unused}
    for stand_in in stand_ins.values():
        vars(stand_in).update(answers or {})
    _import_with(module, stand_ins)


def _import_with(module: str, substitutes: Mapping[str, ModuleType | None]) -> None:
    before = set(sys.modules)
    sys.modules.update({name: substitutes[name] for name in substitutes.keys() - before})  # type: ignore[misc]
    try:
        importlib.import_module(module)
    except Exception:
        # This release needs more. Its user imports it again, whole, and then sees any real fault.
        for name in sys.modules.keys() - before:
            if name.partition(".")[0] == module.partition(".")[0]:
                del sys.modules[name]
    finally:
        for name in substitutes.keys() - before:
            sys.modules.pop(name, None)
