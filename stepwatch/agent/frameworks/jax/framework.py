"""JAX: its compile time. A compiled function's call runs no Python, so no hook can see its steps."""

import sys
import time
from typing import Any

from stepwatch.agent.agent import Agent
from stepwatch.agent.frameworks import Framework

_DEVICES = {"gpu": "cuda", "cpu": "cpu"}


class Jax(Framework):
    computes_on_other_threads = True

    def install(self, agent: Agent) -> None:
        self._agent, self._device = agent, ""
        compiled = agent.guarded(self._compiled)
        monitoring = sys.modules["jax"].monitoring
        monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: compiled(event, seconds))

    def _compiled(self, event: str, seconds: float) -> None:
        agent = self._agent
        if not event.startswith("/jax/core/compile/"):
            return
        if event.endswith("backend_compile_duration") and not self._device:
            # Only now is a back end sure to be running, so that asking starts none.
            backend = sys.modules["jax"].default_backend()
            self._device = _DEVICES.get(backend, backend)
            if not agent.job.has_optimizer:  # a JAX job may use torch for its loader
                agent.job.framework = self
                agent.job.find_device(None)
            agent.wake()
        agent.recorder.timer_ended("compile", time.perf_counter_ns() - int(seconds * 1e9))

    def device_of(self, optimizer: Any) -> tuple[str, int | None] | None:
        return (self._device, None) if self._device else None


FRAMEWORK = Jax()
