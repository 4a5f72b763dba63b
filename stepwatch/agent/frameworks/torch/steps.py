"""Turns torch's loaders, backward passes, optimiser calls and graph replays into the recorder's events."""

import sys
import time
import weakref
from collections.abc import Callable, Mapping
from threading import get_ident
from typing import Any

from stepwatch.agent.accelerators.cuda_graphs import GATE
from stepwatch.agent.agent import Agent
from stepwatch.agent.frameworks import Framework
from stepwatch.agent.frameworks.torch import private
from stepwatch.agent.frameworks.torch.epochs import Epochs
from stepwatch.agent.process.errors import ask, from_signal_handler
from stepwatch.agent.process.weak import WeakMap
from stepwatch.agent.process.wrapping import FAILED
from stepwatch.agent.stacks import calling_site, site_message
from stepwatch.agent.steps.timers import Loader
from stepwatch.protocol import Message

now_ns = time.perf_counter_ns


class Steps:
    """Most methods are called just after the torch call that they are named for, with when it began."""

    def __init__(self, agent: Agent, framework: Framework) -> None:
        torch = sys.modules["torch"]
        self._agent, self._recorder = agent, agent.recorder
        self._tensor_type, self._grad_enabled = torch.Tensor, torch.is_grad_enabled
        self._backward_task = private.backward_task()
        self._framework = framework
        self._gradient: tuple[int, int, Callable[[], Any], int | None, bool] | None = None
        self._loaders: dict[int, tuple[weakref.ref[Any] | None, Loader]] = {}
        self._iterator = weakref.ref(self)  # the latest, and in `_loader` what it reads from
        self._loader = Loader({})
        # For the hooks' usual case: the iterator whose batches the recorder adds up, and its batch size.
        self.usual_iterator: Callable[[], Any] = type(None)
        self.batch_size: int | None = None
        self.needs_every_call = False  # after a compilation or a capture, until an optimiser runs as usual
        self.maybe_in_backward = False
        self._stepped_in_backward: Any = None
        self._compile_began = 0
        self._compiled_steps = CompiledSteps()
        self._captured: list[Any] = []
        self._graphs: WeakMap[list[Any]] = WeakMap()
        self._epochs: WeakMap[Epochs] = WeakMap()  # by loader, and by its iterator
        self.epochs: Epochs | None = None  # of the latest iterator
        self._compiled_at_step = 0
        self.facts: Message = {}  # each change makes a new one, since another thread reads it

    def fetch(self, began: int, args: Any, batch: Any) -> None:
        if args[0] is not self._iterator():
            self._switch_to(args[0])
        if self._compiled_steps.armed:
            self.catch_up()
        loader = self._loader
        samples = None if batch is FAILED else count_samples(batch, loader.batch_size, self._tensor_type)
        self._fetched(samples, began)
        if self.epochs is not None and batch is not FAILED:
            self.epochs.fetched(began, now_ns(), self._recorder.micro_batches)
        elif self.epochs is not None and self._grad_enabled():
            self.facts = self.facts | self.epochs.ended(began, now_ns(), self._recorder.micro_batches)

    def _fetched(self, samples: int | None, began: int) -> None:
        with_gradients = self._grad_enabled()
        self._recorder.fetched(self._loader, with_gradients, samples, began)
        is_usual = with_gradients and samples is not None and not self.needs_every_call
        self.usual_iterator = (
            self._iterator if is_usual and get_ident() == self._recorder.thread else type(None)
        )
        self.batch_size = self._loader.batch_size

    def loader_made(self, args: Any) -> None:
        ask(self._epochs.put, args[0], Epochs(calling_site()))

    def anomaly_set(self, _args: Any, _succeeded: bool) -> None:
        if sys.modules["torch"].is_anomaly_enabled():
            self.facts = self.facts | {"anomaly_site": site_message(calling_site())}

    def start_loader(self, began: int, args: Any, iterator: Any) -> None:
        """Starting a loader's workers is a wait for input too."""
        if iterator is not FAILED:
            epochs = self._epochs.get(args[0]) or Epochs(None)
            epochs.started(began, ask(private.workers_of, iterator) or [])
            ask(self._epochs.put, iterator, epochs)
            self._switch_to(iterator)
            self._fetched(None, began)
            self._agent.wake(look=True)

    def evaluating(self, _began: int, args: Any, _result: Any) -> None:
        module = ask(weakref.ref, args[0]) if args else None
        self._recorder.evaluating(lambda: not vars((module and module()) or self).get("training", True))
        self._agent.wake(look=not self._recorder.steps)

    def parameter_made(self, _began: int, _args: Any, _result: Any) -> None:
        self._agent.job.has_model = True

    def _switch_to(self, iterator: Any) -> None:
        # A loader makes a new iterator for each epoch, and keeps its sampler.
        sampler = ask(private.sampler_of, iterator)
        settings = {
            **(ask(private.loader_settings, iterator) or {}),
            "batch_size": ask(getattr, sampler, "batch_size"),
        }
        settings = {name: value for name, value in settings.items() if type(value) in (int, bool)}
        if len(self._loaders) >= 64:
            self._loaders.clear()
        owner, loader = self._loaders.get(id(sampler), (None, None))
        # A new sampler may lie where an old one did. A list has no weak reference to tell that by.
        if loader is None or loader.settings != settings or (owner and owner() is not sampler):
            self._loaders[id(sampler)] = ask(weakref.ref, sampler), (loader := Loader(settings))
        self._iterator, self._loader = ask(weakref.ref, iterator) or weakref.ref(self), loader
        self.epochs = self._epochs.get(iterator)

    def backward(self, began: int, _args: Any, gradients: Any) -> None:
        if self._backward_task() != -1 or self._compile_began:  # inside another pass, or only traced
            return
        optimizer, self._stepped_in_backward, self.maybe_in_backward = self._stepped_in_backward, None, False
        if gradients is FAILED:
            return
        if GATE.capturing:
            self._captured.append(None)
        else:
            if self._compiled_steps.armed:
                self.catch_up()
                self._compiled_steps.watch()
            # torch.autograd.grad returns gradients; only backward() accumulates them.
            self._recorder.backward_ended(began, not gradients)
        if optimizer is not None:
            self.optimizer(now_ns(), (optimizer,), None)

    def optimizer(self, began: int, args: Any, result: Any) -> None:
        if result is FAILED or not args:
            return
        if self._backward_task() != -1:
            self._stepped_in_backward, self.needs_every_call = self._stepped_in_backward or args[0], True
        elif GATE.capturing:
            self._captured.append(weakref.ref(args[0]))
        else:
            self._compiled_steps.armed = False
            self._recorder.optimizer_ended(args[0], began, self._unseen_passes)
            self.needs_every_call = bool(self._compile_began) or self._recorder.has_several_threads

    def _unseen_passes(self, optimizer: Any) -> int:
        """For a call that follows no backward pass. Compiled `torch.func` makes gradients past the hook."""
        first = ask(lambda: optimizer.param_groups[0]["params"][0])
        gradient = ask(lambda: first.grad if first is not None and first.is_leaf else None)
        before, self._gradient = self._gradient, None
        if gradient is None:
            return 0
        place, version = (self._recorder.micro_batches, id(first)), ask(private.version_of, gradient)
        is_next = before is not None and before[:2] == place
        is_new = bool(is_next and before and (before[2]() is not gradient or before[3] != version))
        counted = bool(is_next and before and before[4])
        self._gradient = *place, weakref.ref(gradient), version, counted or is_new
        # The first such call could not be told from one for a further group of parameters.
        return (1 if counted else 2) if is_new else 0

    def scaled_optimizer(self, began: int, args: Any, result: Any) -> None:
        self.optimizer(began, args[1:], result)

    def optimizer_created(self, args: Any) -> None:
        self._compiled_steps.optimizers.put(args[0], None)
        job = self._agent.job
        job.framework, job.trains, job.has_optimizer = self._framework, True, True
        self._recorder.expect_steps_here()
        self._agent.wake()

    def compile_started(self, _args: Any) -> None:
        self._agent.windows.make_way("compile", wait=False)
        self._agent.job.compiled = True
        if self._recorder.steps > self._compiled_at_step:
            self._compiled_at_step = self._recorder.steps
            self.facts = self.facts | {"recompiles": self.facts.get("recompiles", 0) + 1}
        self._compiled_steps.arm()
        self.needs_every_call, self.usual_iterator = True, type(None)
        self._compile_began = now_ns()

    def compile_ended(self, _args: Any) -> None:
        began, self._compile_began = self._compile_began, 0
        if began:
            self._recorder.timer_ended("compile", began)

    def catch_up(self) -> None:
        if self._compiled_steps.armed and (optimizer := self._compiled_steps.stepped_optimizer()) is not None:
            self._recorder.optimizer_ended(optimizer, now_ns())

    # A graph's replay repeats the backward passes and optimiser calls that were captured.

    def capture_starting(self, _args: Any) -> None:
        self._agent.job.cuda_graphs = True
        self._agent.windows.make_way("capture")
        GATE.capture_began()
        self._captured, self.needs_every_call = [], True

    def capture_started(self, _args: Any, succeeded: bool) -> None:
        if not succeeded:
            GATE.capture_ended()

    def capture_ended(self, args: Any, _succeeded: bool) -> None:
        GATE.capture_ended()
        self._graphs.put(args[0], self._captured)

    def replay(self, _began: int, args: Any, result: Any) -> None:
        for reference in () if result is FAILED else self._graphs.get(args[0]) or ():
            if reference is None:
                self.backward(now_ns(), (), None)
            elif (optimizer := reference()) is not None:
                self.optimizer(now_ns(), (optimizer,), None)


class CompiledSteps:
    """Sees the steps of an optimiser that was compiled whole, by the version of one of its parameters."""

    def __init__(self) -> None:
        self.armed = False
        self.optimizers: WeakMap[None] = WeakMap()
        self._watched: tuple[weakref.ref[Any], weakref.ref[Any], int | None] | None = None

    def arm(self) -> None:
        if not self.armed:
            self.armed, self._watched = True, None
        self.watch()

    def watch(self) -> None:
        """Call after a backward pass."""
        for optimizer in self.optimizers.living() if self._watched is None else ():
            # This starts from the end, since embeddings come first and the forward pass can write them.
            for each in reversed(parameters_of(optimizer)):
                if ask(lambda parameter: parameter.is_leaf and parameter.grad is not None, each):
                    self._watched = weakref.ref(optimizer), weakref.ref(each), ask(private.version_of, each)
                    return

    def stepped_optimizer(self) -> Any:
        """The optimiser that has written its parameters since the last call, or None."""
        if self._watched is None:
            return None
        optimizer, reference, version = self._watched
        if (parameter := reference()) is None:
            self._watched = None
        elif (latest := ask(private.version_of, parameter)) != version:
            self._watched = optimizer, reference, latest
            return optimizer()
        return None


def parameters_of(optimizer: Any) -> list[Any]:
    return ask(lambda: [each for group in optimizer.param_groups for each in group["params"]]) or []


def count_samples(batch: Any, limit: int | None, tensor_type: Any) -> int:
    """The batch's leading dimension, unless that exceeds `limit`, the loader's own batch size."""
    depth = 3
    try:
        while (kind := type(batch)) is not tensor_type:
            if not depth:
                return limit or 0
            depth -= 1
            if kind is list or kind is tuple:
                batch = batch[0] if batch else None
            elif kind is dict:
                batch = next((value for value in batch.values() if type(value) is tensor_type), None)
            elif limit is None and issubclass(kind, Mapping):
                batch = vars(batch).get("data")  # a UserDict; other mappings could run the job's code
            else:
                return limit or 0
        rows = int(batch.shape[0])
    except Exception as error:  # a scalar, a nested tensor, or a mapping with no attributes
        if from_signal_handler(error):
            raise
        return limit or 0
    return rows if limit is None or rows < limit else limit
