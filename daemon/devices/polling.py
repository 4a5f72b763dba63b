"""Asking a driver for values: how often, what its refusals mean, and which answers to believe."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

_RETRY_FAILED_SECONDS = 5
_RETRY_UNSUPPORTED_SECONDS = 300
_BLANK = 2**32 - 1  # a marker that lies within the range of the wider fields


class ReadError(Exception):
    """One call failed."""


class Unsupported(ReadError):
    """The device, the driver or this user's rights cannot give the value."""


class NoData(ReadError):
    """Nothing new, or nothing at that index."""


class DeviceLost(ReadError):
    pass


class Tally:
    """Counts what happened to the calls of one sweep."""

    def __init__(self) -> None:
        self.answers = 0
        self.errors = 0
        self.rejected = 0

    def accepts(self, raw: float, low: float, high: float) -> bool:
        if low <= raw <= high and raw != _BLANK:  # false for NaN
            return True
        self.rejected += 1
        return False

    def attempt(self, read: Callable[..., T], *arguments: object) -> T | None:
        try:
            return read(*arguments)
        except ReadError as error:
            self.errors += not isinstance(error, Unsupported | NoData)
            return None

    def count(self, raw: int, high: int, low: int = 0) -> int | None:
        return raw if self.accepts(raw, low, high) else None

    def ratio(self, percent: float) -> float | None:
        # Counters that are not latched together can overshoot a little.
        return min(percent / 100, 1.0) if self.accepts(percent, 0, 101) else None


def samples_in(seconds: float, interval: float) -> int:
    """An interval under a second speeds up everything in proportion."""
    return max(1, round(seconds / max(interval, 1.0)))


class Polled(Generic[T]):
    """A value that is read again every `seconds`, and forgotten as soon as a read fails."""

    def __init__(self, read: Callable[[], T], seconds: float, interval: float, tally: Tally) -> None:
        self.unsupported = False
        self._read = read
        self._seconds = seconds
        self._interval = interval
        self._tally = tally
        self._value: T | None = None
        self._skips = 0

    def expire(self) -> None:
        self._skips = 0

    def get(self) -> T | None:
        """Call once in each sweep. Only `DeviceLost` passes through."""
        if self._skips:
            self._skips -= 1
            return self._value
        self._value, self.unsupported, wait = None, False, self._seconds
        try:
            self._value = self._read()
            self._tally.answers += 1
        except DeviceLost:
            raise
        except Unsupported:
            self.unsupported, wait = True, _RETRY_UNSUPPORTED_SECONDS
        except NoData:
            pass
        except ReadError:
            self._tally.errors += 1
            wait = min(wait, _RETRY_FAILED_SECONDS)
        self._skips = samples_in(wait, self._interval) - 1
        return self._value


class Probe(NamedTuple):
    fields: tuple[str, ...]  # of `Device`
    seconds: float  # between reads
    read: Callable[[Any, Tally], tuple[object, ...]]  # is given the vendor's handle of a device


class Probes:
    def __init__(self, probes: Iterable[Probe], handle: object, interval: float, tally: Tally) -> None:
        self._polled = [
            (probe.fields, Polled(partial(probe.read, handle, tally), probe.seconds, interval, tally))
            for probe in probes
        ]

    def read(self, *, even_if_not_due: bool = False) -> tuple[dict[str, Any], list[str]]:
        """The values by field, and the fields that the device cannot give."""
        values: dict[str, Any] = {}
        unsupported: list[str] = []
        for fields, polled in self._polled:
            if even_if_not_due:
                polled.expire()
            if (answer := polled.get()) is not None:
                values.update(zip(fields, answer, strict=True))
            elif polled.unsupported:
                unsupported += fields
        return values, unsupported
