"""Keras: its steps and its evaluations, from the calls that it makes to its callbacks."""

import sys
from typing import Any

from stepwatch.agent.agent import Agent
from stepwatch.agent.frameworks import Framework
from stepwatch.agent.process.wrapping import bracketed


class Keras(Framework):
    is_front_end = True

    def install(self, agent: Agent) -> None:
        self._agent, self._batch = agent, -1
        callbacks = sys.modules["keras"].callbacks.CallbackList
        hooks = {
            "on_train_begin": self._training,
            "on_epoch_begin": self._training,
            "on_train_batch_end": self._stepped,
            "on_test_begin": self._evaluating,
            "on_predict_begin": self._evaluating,
        }
        for name, hook in hooks.items():
            setattr(callbacks, name, bracketed(getattr(callbacks, name), agent.guarded(hook)))

    def _training(self, _args: Any) -> None:
        self._batch, self._agent.job.trains = -1, True
        self._agent.wake()

    def _stepped(self, args: Any) -> None:
        """With `steps_per_execution`, one call stands for several steps."""
        batch = args[1] if len(args) > 1 and type(args[1]) is int else self._batch + 1
        self._agent.recorder.framework_steps(min(max(1, batch - self._batch), 10_000))
        self._batch = batch

    def _evaluating(self, _args: Any) -> None:
        self._agent.recorder.evaluating()
        self._agent.wake()


FRAMEWORK = Keras()
