"""The three wrappers that run in every step.

Each is `wrapping.timed` with its usual case written out, since a further Python call costs a twentieth of
all that the agent adds to a step. Every other case goes to `Steps`, which updates the same recorder.
"""

import sys
import time
from typing import Any

from stepwatch.agent.agent import Agent
from stepwatch.agent.frameworks.torch.steps import Steps, count_samples
from stepwatch.agent.imports import drop_own_frame
from stepwatch.agent.process import wrapping
from stepwatch.agent.process.wrapping import FAILED, hide_from_compiler, transparent
from stepwatch.agent.steps.recorder import BLAME_ABOVE_NS

now_ns = time.perf_counter_ns


def around_fetch(original: Any, agent: Agent, steps: Steps) -> Any:
    traced, recorder, ended = wrapping.is_traced, agent.recorder, agent.guarded(steps.fetch)
    events, tensor_type = recorder.events, sys.modules["torch"].Tensor

    def wrapper(iterator: Any) -> Any:
        if traced():
            return original(iterator)
        usual, before = recorder.ranges is None and iterator is steps.usual_iterator(), len(events)
        began = now_ns() if usual else recorder.begin("input")
        try:
            batch = original(iterator)
        except BaseException as error:
            drop_own_frame(error)
            ended(began, (iterator,), FAILED)
            raise
        if usual and (waited := now_ns() - began) < BLAME_ABOVE_NS and len(events) == before:
            recorder.input_ns += waited
            recorder.fetches += 1
            recorder.samples += count_samples(batch, steps.batch_size, tensor_type)
        else:
            ended(began, (iterator,), batch)
        return batch

    hide_from_compiler(count_samples, callees=True)
    return transparent(wrapper, original)


def around_backward(original: Any, agent: Agent, steps: Steps) -> Any:
    traced, recorder, ended = wrapping.is_traced, agent.recorder, agent.guarded(steps.backward)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if traced():
            return original(*args, **kwargs)
        began = recorder.watches_micro_batches and recorder.begin("backward")
        nested, steps.maybe_in_backward = steps.maybe_in_backward, True
        try:
            gradients = original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            ended(began, args, FAILED)
            raise
        if began or gradients or nested or steps.needs_every_call or not agent.on:
            ended(began or now_ns(), args, gradients)
        else:
            steps.maybe_in_backward = False
            recorder.micro_batches += 1
            recorder.counter.fresh_gradients = True
        return gradients

    return transparent(wrapper, original)


def around_optimizer(original: Any, agent: Agent, steps: Steps) -> Any:
    traced, recorder, ended = wrapping.is_traced, agent.recorder, agent.guarded(steps.optimizer)
    append, boundary = recorder.step_ends.append, agent.guarded(agent.boundary)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if traced():
            return original(*args, **kwargs)
        began = recorder.watches_micro_batches and recorder.begin("optimizer")
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        counter = recorder.counter
        if (
            args
            and args[0] is counter.sole_leader()
            and counter.fresh_gradients
            and not (began or steps.needs_every_call or steps.maybe_in_backward)
        ):
            counter.fresh_gradients = False
            recorder.steps += 1
            append(now := now_ns())
            recorder.latest_step = (
                now,
                recorder.micro_batches,
                recorder.input_ns,
                recorder.fetches,
                recorder.samples,
            )
            if recorder.steps >= recorder.next_boundary:
                recorder.hook_end_ns = now_ns() - now
                boundary("step", args[0], now)
        else:
            ended(began or now_ns(), args, result)
        return result

    return transparent(wrapper, original)
