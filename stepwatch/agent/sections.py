"""`stepwatch.section` as a decorator, which times a function's body of whatever kind it is."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from stepwatch.agent.imports import skip_in_warnings

F = TypeVar("F", bound=Callable[..., Any])


def timed(function: F, section: AbstractContextManager[None], pause: Callable[[], object]) -> F:
    """The time for which a generator is suspended is its consumer's, so `pause` leaves the section for it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with section:
            return function(*args, **kwargs)

    async def await_it(*args: Any, **kwargs: Any) -> Any:
        with section:
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        with section:
            while True:
                try:
                    item = resume(value)
                except StopIteration as stop:
                    return stop.value
                pause()
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error
                section.__enter__()

    async def generate_later(*args: Any, **kwargs: Any) -> Any:
        generator = function(*args, **kwargs)
        resume, value = generator.asend, None
        with section:
            while True:
                try:
                    item = await resume(value)
                except StopAsyncIteration:
                    return
                pause()
                try:
                    resume, value = generator.asend, (yield item)
                except BaseException as error:
                    resume, value = generator.athrow, error
                section.__enter__()

    kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
        inspect.iscoroutinefunction: await_it,
        inspect.isgeneratorfunction: generate,
        inspect.isasyncgenfunction: generate_later,
    }
    wrapper = next((each for is_kind, each in kinds.items() if is_kind(function)), call)
    return cast(F, functools.wraps(function)(skip_in_warnings(wrapper)))
