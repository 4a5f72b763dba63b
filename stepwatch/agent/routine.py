"""Sums for the steps that are like the one before: one loader, backward passes, one optimiser.

Between torch's calls the processor's caches hold nothing of ours, so every line costs a few tenths of a
microsecond. In a routine the hooks therefore only add to these fields. All else goes to the recorder,
which ends the routine, takes over the step under way, and may begin another when that step ends.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

_STEPS_A_TIMING = 16
# Stands in where steps are so long that none ends in a routine. It is what a large model's hooks show.
_USUAL_TIMING_NS = 5000

# Steps, micro-batches, samples, nanoseconds, nanoseconds of input, and fetches.
Done = tuple[int, int, int, int, int, int]


# Called like a dead weak reference, and no Python function that torch.compile could meet.
nothing: Callable[[], object] = type(None)


class Routine:
    def __init__(self) -> None:
        self.on = False  # any thread may clear this
        self.in_fetch = self.in_backward = self.in_optimizer = False
        # Weak references, which keep no loader's workers and no optimiser's tensors alive.
        self.iterator: Callable[[], object] = nothing
        self.optimizer: Callable[[], object] = nothing
        self.batch_size: int | None = None
        self.claimed_ns = 0

        self.steps = self.backwards = self.samples = self.input_ns = self.fetches = 0
        self.stepped_at = 0  # `backwards` at the last step
        # Those sums when the last step ended. Swapped whole, so that no report has half a step.
        self.done: Done = (0, 0, 0, 0, 0, 0)
        # Step ends, on a clock that runs only in routines. The reporting thread takes them.
        self.ends: deque[int] = deque(maxlen=1 << 18)
        self.origin_ns = 0
        self._taken_ns = 0

        self.next_check = self._last_step = 0
        self._timings = self._timed_ns = self._handed_over_calls = self._priced_calls = 0
        self._priced_ns = 0.0

    def begin(self, started_ns: int, steps: int) -> None:
        """For at most `steps` steps, of which the first started at `started_ns`."""
        self.origin_ns = started_ns - self.done[3]
        self._last_step = self.steps + steps
        self._plan_check()

    def _plan_check(self) -> None:
        self.next_check = min(self._last_step, (self.steps // _STEPS_A_TIMING + 1) * _STEPS_A_TIMING)

    def check(self, clock: int) -> None:
        """Time the end of the hook that read `clock`, and stop before a step that may open a window."""
        # Capped, or one pause of the thread would pass for the cost of many steps.
        self._timed_ns += min(time.perf_counter_ns() - self.origin_ns - clock, 20_000)
        self._timings += 1
        self._plan_check()
        if self.steps >= self._last_step:
            self.on = False

    def timed_part_ns(self) -> float:
        """What all hooks so far have cost, if each took as long as the timed part. It never falls."""
        each = self._timed_ns / self._timings if self._timings else _USUAL_TIMING_NS
        calls = self._handed_over_calls + self.steps + self.backwards + self.fetches
        if calls > self._priced_calls:
            self._priced_ns += each * (calls - self._priced_calls)
            self._priced_calls = calls
        return self._priced_ns

    def take_durations(self) -> list[int]:
        ends = [self._taken_ns, *(self.ends.popleft() for _ in range(len(self.ends)))]
        self._taken_ns = ends[-1]
        return list(map(int.__sub__, ends[1:], ends))

    def take_unfinished(self) -> tuple[int, int, int, int]:
        """Backward passes, samples, nanoseconds of input and fetches since the last step."""
        _, backwards, samples, _, input_ns, fetches = self.done
        unfinished = (
            self.backwards - backwards,
            self.samples - samples,
            self.input_ns - input_ns,
            self.fetches - fetches,
        )
        self.backwards, self.samples, self.input_ns, self.fetches = backwards, samples, input_ns, fetches
        self._handed_over_calls += unfinished[0] + unfinished[3]
        return unfinished
