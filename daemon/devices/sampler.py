"""Readings of every device of the machine, within a deadline whatever the drivers do."""

import threading
import time

from stepwatch.daemon.devices.backend import BACKENDS
from stepwatch.daemon.devices.cpu import CpuDevice
from stepwatch.daemon.devices.driver_process import EXIT_WAIT_SECONDS
from stepwatch.daemon.devices.supervisor import Supervisor
from stepwatch.readings import Sweep


class Sampler:
    def __init__(self, interval: float, deadline: float = 5.0) -> None:
        self._patience = max(deadline - EXIT_WAIT_SECONDS, deadline / 2)  # leaves time to end a stuck child
        self._drivers = [Supervisor(name, interval, deadline) for name in BACKENDS]
        self._cpu = CpuDevice()
        self._sampling = threading.Lock()
        self._closed = threading.Event()
        self._first = True
        self._asked: tuple[Supervisor, float] | None = None  # by `ask`, with the time to answer by

    def sample(self) -> Sweep:
        """Only the first call waits for drivers to start; restarts go on between calls. Empty once closed."""
        with self._sampling:
            sweeps = self._sweep_drivers()
            if self._closed.is_set():
                return Sweep()
            sources = tuple(source for sweep in sweeps for source in sweep.sources)
            if not sources:
                return self._cpu.sample()
            return Sweep(tuple(device for sweep in sweeps for device in sweep.devices), sources)

    def ask(self, interval: float) -> int | None:
        """Begins the ordinary sweep, of one vendor's running driver, and gives the descriptor to wait on.

        `take_answer` or `sample` ends it. With `None`, nothing was begun and it is `sample`'s turn, as when
        the last answer is still missing at the next call. That comes `interval` later, which must be within
        the deadline. Never blocks, nor may it overlap another call.
        """
        drivers = [driver for driver in self._drivers if not driver.is_dormant()]
        if self._asked or len(drivers) != 1 or interval > self._patience:
            return None
        if (child := drivers[0].steady_child()) is None:
            return None
        self._asked = drivers[0], time.monotonic() + self._patience
        child.ask()
        return child.fileno()

    def take_answer(self) -> Sweep | None:
        """Never blocks. Anything but a whole reading gives `None`, and is left for `sample`."""
        if self._asked is None:
            return None
        driver, until = self._asked
        if (child := driver.steady_child()) is None or not child.has_reading():
            return None
        self._asked = None
        return driver.collect(until)

    def pause(self, seconds: float) -> bool:
        """Lets go of every driver for that long. False if one of them cannot be let go of."""
        with self._sampling:
            if self._asked:  # its answer may bring faults
                self._sweep_drivers()
            released = [driver.pause(seconds) for driver in self._drivers]
        return all(released)

    def resume(self) -> None:
        with self._sampling:
            for driver in self._drivers:
                driver.resume()

    def close(self) -> None:
        """Ends the children. A `sample` in progress on another thread returns at once."""
        self._closed.set()
        for driver in self._drivers:
            driver.interrupt()
        with self._sampling:
            for driver in self._drivers:
                driver.stop()

    def _sweep_drivers(self) -> list[Sweep]:
        if self._closed.is_set():
            return []
        if self._asked:
            until, self._asked = self._asked[1], None
            return [driver.collect(until) for driver in self._drivers]
        for driver in self._drivers:
            driver.start()
        if self._closed.is_set():  # `close` may have come too early to interrupt a new child
            return []
        began = time.monotonic()
        for driver in self._drivers:
            driver.await_start(began + (driver.start_seconds if self._first else 0.0))
        self._first = False
        for driver in self._drivers:
            driver.ask()
        until = time.monotonic() + self._patience
        return [driver.collect(until) for driver in self._drivers]
