"""The three wrappers that run in every step. Each is `wrapping.around` with a routine's counting inlined."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from threading import get_ident
from typing import Any

from stepwatch.agent.graphs import GraphGate
from stepwatch.agent.imports import drop_own_frame
from stepwatch.agent.job import count_samples
from stepwatch.agent.recorder import Recorder
from stepwatch.agent.routine import Routine, nothing
from stepwatch.agent.timers import BLAME_ABOVE_NS
from stepwatch.agent.wrapping import hide_from_compiler, leave_failed, transparent

now_ns = time.perf_counter_ns
_IN_ROUTINE = object()


def _compiler_checks() -> tuple[Callable[[], bool], Callable[[], bool]]:
    """The first is cheaper. It is enough in a routine, which any compilation ends."""
    compiler = sys.modules["torch"].compiler
    return compiler.is_dynamo_compiling, compiler.is_compiling


def around_fetch(original: Any, recorder: Recorder) -> Any:
    torch, routine = sys.modules["torch"], recorder.routine
    is_traced, is_compiling = _compiler_checks()
    tensor_type = torch.Tensor

    def wrapper(iterator: Any) -> Any:
        began: Any = _IN_ROUTINE
        if not is_traced() and routine.on and iterator is routine.iterator() and not routine.in_fetch:
            started = now_ns()
            routine.in_fetch = True
        elif is_compiling():
            return original(iterator)
        else:
            began = recorder.enter_fetch((iterator,))
        try:
            batch = original(iterator)
        except BaseException as error:
            began = (started, routine.claimed_ns) if began is _IN_ROUTINE else began
            leave_failed(error, recorder.leave_fetch, began, (iterator,))
            raise
        if began is _IN_ROUTINE and routine.on and not recorder.collections:
            routine.in_fetch = False
            routine.input_ns += (waited := now_ns() - started)
            routine.fetches += 1
            try:
                routine.samples += count_samples(batch, routine.batch_size, tensor_type)
            except Exception as error:
                recorder.fault(error)
            if waited > BLAME_ABOVE_NS:
                recorder.blame_input(waited)
        elif began is not None:
            began = (started, routine.claimed_ns) if began is _IN_ROUTINE else began
            recorder.leave_fetch(began, (iterator,), batch)
        return batch

    hide_from_compiler(count_samples, Recorder.fault, Routine.check, callees=True)
    return transparent(wrapper, original)


def around_backward(original: Any, recorder: Recorder) -> Any:
    (is_traced, is_compiling), routine = _compiler_checks(), recorder.routine

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        began: int | None = 0
        if not is_traced() and routine.on and not routine.in_backward:
            routine.in_backward = True
        elif is_compiling():
            return original(*args, **kwargs)
        else:
            began = recorder.enter_backward(args)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            leave_failed(error, recorder.leave_backward, began, args)
            raise
        if began is None:
            return result
        if routine.on and not result:
            routine.in_backward = False
            routine.backwards += 1
        else:
            recorder.leave_backward(began, args, result)
        return result

    return transparent(wrapper, original)


def around_optimizer(original: Any, recorder: Recorder) -> Any:
    (is_traced, is_compiling), routine = _compiler_checks(), recorder.routine

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        began: int | None = 0
        if not is_traced() and routine.on and args and not (routine.in_optimizer or routine.in_backward):
            routine.in_optimizer = True
        elif is_compiling():
            return original(*args, **kwargs)
        elif routine.in_optimizer:  # under a gradient scaler
            began = None
        else:
            began = recorder.enter_optimizer(args)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            leave_failed(error, recorder.leave_optimizer, began, args)
            raise
        if began is None:
            return result
        if recorder.collections:
            routine.on = False
        if routine.on and routine.stepped_at != routine.backwards and args[-1] is routine.optimizer():
            routine.in_optimizer = False
            steps = routine.steps = routine.steps + 1
            backwards = routine.stepped_at = routine.backwards
            routine.ends.append(clock := now_ns() - routine.origin_ns)
            routine.done = steps, backwards, routine.samples, clock, routine.input_ns, routine.fetches
            if steps >= routine.next_check:
                routine.check(clock)
        elif routine.on and routine.stepped_at == routine.backwards and routine.optimizer is not nothing:
            # A further optimiser, or parameter group.
            routine.in_optimizer = False
        else:
            recorder.leave_optimizer(began, args, result)
        return result

    return transparent(wrapper, original)


def around_replay(original: Any, recorder: Recorder) -> Any:
    is_traced, _ = _compiler_checks()

    def wrapper(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(graph, *args, **kwargs)
        gate, thread = recorder.job.graphs, get_ident()
        try:
            gate.enter_launch(thread)
            result = original(graph, *args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            gate.launching.discard(thread)
        recorder.graph_replayed(graph)
        return result

    hide_from_compiler(GraphGate.enter_launch, callees=True)
    return transparent(wrapper, original)
