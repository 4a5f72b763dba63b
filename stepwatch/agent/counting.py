"""Decides which optimiser calls end a step."""

from __future__ import annotations

import weakref
from typing import Any

from stepwatch.agent.errors import ask
from stepwatch.agent.job import parameters_of
from stepwatch.agent.private import version_of
from stepwatch.agent.weak import WeakMap


class StepCounter:
    """A step is one round in which each optimiser has its turn, after a backward pass.

    Calls for further parameter groups, or for further optimisers, follow no new backward pass and
    count nothing. Optimisers that alternate, as in a GAN, share a step, which the first one ends.
    """

    def __init__(self) -> None:
        self.baseline = 0  # rises when another optimiser takes over
        self._fresh_gradients = False
        self._ever_backward = False
        self._leader: weakref.ref[Any] | None = None
        self._leaders: WeakMap[bool] = WeakMap()
        self._joined: set[int] = set()

    def backward(self) -> None:
        self._fresh_gradients = self._ever_backward = True

    def leads(self, optimizer: Any) -> bool:
        """Whether its next call after a backward pass will end a step, with nothing else to note."""
        return self._ever_backward and self._leader is not None and self._leader() is optimizer

    def optimizer_called(self, optimizer: Any) -> int:
        """How many steps this call shows to have ended."""
        if self._ever_backward and not self._fresh_gradients:
            return 0
        self._fresh_gradients = False
        leader = self._leader() if self._leader is not None else None
        if optimizer is leader:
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
        if self._leader is not None and not self._leaders.get(optimizer):
            self.baseline += 1
        self._leader = weakref.ref(optimizer)
        self._leaders.put(optimizer, True)
        self._joined.clear()


class HiddenStepProbe:
    """Sees the steps of an optimiser that was compiled whole, by the version of a parameter it writes."""

    def __init__(self) -> None:
        self.armed = False
        self._optimizers: WeakMap[None] = WeakMap()
        self._watched: tuple[weakref.ref[Any], weakref.ref[Any], int | None] | None = None

    def add(self, optimizer: Any) -> None:
        self._optimizers.put(optimizer, None)

    def disarm(self) -> None:
        self.armed = False
        self._watched = None

    def watch(self) -> None:
        """Call after a backward pass."""
        if self._watched is not None:
            return
        for optimizer in self._optimizers.living():
            # From the end: embeddings, which come first, can be written by the forward pass.
            for parameter in reversed(parameters_of(optimizer)):
                if ask(_has_gradient, parameter):
                    self._watched = weakref.ref(optimizer), weakref.ref(parameter), ask(version_of, parameter)
                    return

    def stepped_optimizer(self) -> Any:
        """The optimiser that has written its parameters since the last call, or None."""
        if self._watched is None:
            return None
        optimizer, reference, version = self._watched
        parameter = reference()
        if parameter is None:
            self._watched = None
        elif (latest := ask(version_of, parameter)) != version:
            self._watched = optimizer, reference, latest
            return optimizer()
        return None


def _has_gradient(parameter: Any) -> bool:
    return bool(parameter.is_leaf and parameter.grad is not None)
