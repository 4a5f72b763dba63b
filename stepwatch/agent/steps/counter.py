"""Decides which optimiser calls end a step."""

import weakref
from collections.abc import Callable
from typing import Any

from stepwatch.agent.process.weak import WeakMap
from stepwatch.agent.steps.timers import WARM_UP_STEPS


class StepCounter:
    """A step is one round in which each optimiser has its turn, after a backward pass.

    Calls for further parameter groups, or for further optimisers, follow no new backward pass and
    count nothing. Optimisers that alternate, as in a GAN, share a step, which the first one ends.
    """

    def __init__(self, taken_over: Callable[[], None]) -> None:
        self.fresh_gradients = False
        # The optimiser whose call, with fresh gradients, ends a step and changes nothing else here.
        self.sole_leader: Callable[[], Any] = type(None)
        self._taken_over = taken_over
        self._ever_backward = False
        self._leader: Callable[[], Any] = type(None)
        self._leaders: WeakMap[bool] = WeakMap()
        self._led = 0
        self._joined: set[int] = set()

    def optimizer_called(self, optimizer: Any) -> int:
        """How many steps this call shows to have ended."""
        if self.fresh_gradients:
            self.fresh_gradients, self._ever_backward = False, True
        elif self._ever_backward:
            return 0
        self.sole_leader = type(None)
        if optimizer is (leader := self._leader()):
            self._joined.clear()
            self._led += 1
            if self._ever_backward and self._led > WARM_UP_STEPS:
                self.sole_leader = self._leader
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
        self._leader, self._led = weakref.ref(optimizer), 0
        self._leaders.put(optimizer, True)
        self._joined.clear()
