"""Decides which optimiser calls end a step."""

import weakref
from collections.abc import Callable
from typing import Any

from stepwatch.agent.process.weak import WeakMap


class StepCounter:
    """A step is one round in which each optimiser has its turn, after a backward pass.

    Calls for further parameter groups, or for further optimisers, follow no new backward pass and
    count nothing. Optimisers that alternate, as in a GAN, share a step, which the first one ends.
    """

    def __init__(self, taken_over: Callable[[], None]) -> None:
        self.fresh_gradients = False
        self._taken_over = taken_over
        self._ever_backward = False
        self._leader: Callable[[], Any] = type(None)
        self._leaders: WeakMap[bool] = WeakMap()
        self._joined: set[int] = set()

    def optimizer_called(self, optimizer: Any) -> int:
        """How many steps this call shows to have ended."""
        if self.fresh_gradients:
            self.fresh_gradients, self._ever_backward = False, True
        elif self._ever_backward:
            return 0
        if optimizer is (leader := self._leader()):
            if self._joined:
                self._joined.clear()
            return 1
        if leader is None and self._ever_backward:
            self._lead(optimizer)
            return 1
        # With no backward pass, one call proves nothing: loading a checkpoint fakes one.
        if id(optimizer) not in self._joined:
            self._joined.add(id(optimizer))
            return 0
        self._lead(optimizer)
        return 2

    def _lead(self, optimizer: Any) -> None:
        if isinstance(self._leader, weakref.ref) and not self._leaders.get(optimizer):
            self._taken_over()
        self._leader = weakref.ref(optimizer)
        self._leaders.put(optimizer, True)
        self._joined.clear()
