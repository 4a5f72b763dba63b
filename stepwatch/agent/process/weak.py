"""Weak references with no callbacks, in which Python would drop the error of one of the job's signals."""

import weakref
from typing import Any, Generic, TypeVar

V = TypeVar("V")


class WeakMap(Generic[V]):
    """It goes by identity, since the job's objects need not be hashable."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], V]] = {}
        self._prune_at = 16

    def put(self, key: Any, value: V) -> None:
        if len(self._entries) >= self._prune_at:
            self._entries = {at: entry for at, entry in self._entries.items() if entry[0]() is not None}
            self._prune_at = 16 + 2 * len(self._entries)
        self._entries[id(key)] = weakref.ref(key), value

    def get(self, key: Any) -> V | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry is not None and entry[0]() is key else None

    def living(self) -> list[Any]:
        return [key for reference, _ in list(self._entries.values()) if (key := reference()) is not None]
