"""Runs a callback just after the job imports a module, so that the agent never imports torch itself."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

# `warnings` and `logging` pass over a frame when its file's name has both "importlib" and "_bootstrap" in
# it. Python has no other way to keep a wrapper from being named as the caller.
WRAPPER_FILE = "<stepwatch wrapper, skipped like importlib._bootstrap>"

_renamed: dict[CodeType, CodeType] = {}
_callbacks: dict[str, list[Callable[[], None]]] = {}


def skip_in_warnings(function: F) -> F:
    code = function.__code__
    function.__code__ = _renamed.get(code) or _renamed.setdefault(
        code, code.replace(co_filename=WRAPPER_FILE)
    )
    return function


def when_imported(name: str, callback: Callable[[], None]) -> None:
    if sys.modules.get(name) is not None:
        _notify(callback, name)
        return
    _callbacks.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def drop_own_frame(error: BaseException) -> None:
    """Takes the catching frame out of the traceback. Not in `wrapping`, which is slower to load."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


def _notify(callback: Callable[[], None], name: str) -> None:
    try:
        callback()
    except Exception as error:
        from stepwatch.agent.process.errors import from_signal_handler

        if from_signal_handler(error):
            raise
        print(f"stepwatch: cannot watch {name}: {error!r}", file=sys.stderr)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _callbacks or name in self._searching:
            return None
        from importlib.util import find_spec

        # Other tools hook imports in the same way, and would ask us in turn.
        self._searching.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @skip_in_warnings
    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            drop_own_frame(error)  # or a broken torch would look like our fault
            raise
        for callback in _callbacks.pop(self._spec.name, ()):
            _notify(callback, self._spec.name)


_finder = _Finder()
