"""Decides which optimiser calls end a step."""

import weakref
from collections.abc import Callable
from typing import Any

from stepwatch.agent.process.weak import WeakMap
from stepwatch.agent.steps.timers import WARM_UP_STEPS

MOST_TURNS = 10  # an optimiser that is called more rarely than this is no part of a round


class StepCounter:
    """A step is one round in which each optimiser has its turn, after a backward pass.

    Calls for further parameter groups, or for further optimisers, follow no new backward pass and
    count nothing. Optimisers that alternate, as in a GAN, share a step, which their leader ends.
    """

    def __init__(self, taken_over: Callable[[], None]) -> None:
        self.fresh_gradients = self.ever_backward = False
        # The optimiser whose call, with fresh gradients, ends a step and changes nothing else here.
        self.sole_leader: Callable[[], Any] = type(None)
        self.overcounted = 0  # turns that were taken for steps before a round had shown its length
        self._taken_over = taken_over
        self._leader: Callable[[], Any] = type(None)
        self._leaders: WeakMap[bool] = WeakMap()
        self._led = self._led_from = 0
        self._patience = 1  # how many turns of another optimiser a round may have
        self._turns: dict[int, int] = {}  # of the others, since the leader's last
        self._rounds: dict[
            int, tuple[int, int]
        ] = {}  # for each: the step of its last turn, and the gap before

    def optimizer_called(self, optimizer: Any, steps: int) -> int:
        """How many steps this call shows to have ended, after `steps` so far."""
        if self.fresh_gradients:
            self.fresh_gradients, self.ever_backward = False, True
        elif self.ever_backward:
            return 0
        self.sole_leader = type(None)
        if optimizer is (leader := self._leader()):
            self._turns.clear()
            self._led += 1
            if self.ever_backward and self._led > WARM_UP_STEPS:
                self.sole_leader = self._leader
            return 1
        if leader is None and self.ever_backward:
            self._lead(optimizer, steps)
            return 1
        last, earlier_gap = self._rounds.get(key := id(optimizer), (self._led_from, 0))
        self._rounds[key] = steps, (gap := steps - last)
        if gap == earlier_gap and 1 < gap <= MOST_TURNS and self.ever_backward:
            # As in a WGAN: the leader has several turns for each of this one's, which ends the round.
            self._lead(optimizer, steps, patience=2 * gap)
            self.overcounted += 2 * (gap - 1)
            return 0
        # With no backward pass, one call proves nothing: loading a checkpoint fakes one.
        self._turns[key] = self._turns.get(key, 0) + 1
        if self._turns[key] <= self._patience:
            return 0
        self._lead(optimizer, steps)
        return 2

    def _lead(self, optimizer: Any, steps: int, patience: int = 1) -> None:
        if isinstance(self._leader, weakref.ref) and not self._leaders.get(optimizer):
            self._taken_over()
        self._leader, self._led, self._led_from, self._patience = weakref.ref(optimizer), 0, steps, patience
        self._leaders.put(optimizer, True)
        self._turns.clear()
        self._rounds.clear()
