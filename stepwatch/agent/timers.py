"""The always-on totals. Only the training thread writes them; times are nanoseconds until reported."""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from stepwatch.agent.routine import Done, Routine
from stepwatch.agent.stacks import Site, calling_site
from stepwatch.agent.wire import MAX_SECTIONS, STEP_BUCKETS, TIMERS, Message

WARM_UP_STEPS = 3
# Walking the stack costs microseconds, so only long waits get a line, and at most once a second.
BLAME_ABOVE_NS = 500_000
_BLAME_EVERY_NS = 1_000_000_000
# The baseline that a window carries covers one to two such stretches.
_BASELINE_NS = 10_000_000_000
_BASELINE_STEPS = 8
_BUCKETS_NS = [int(bound * 1e9) for bound in STEP_BUCKETS]

# A loader, and whether gradients were on when it was asked.
Feed = tuple[int, bool]


class Totals(NamedTuple):
    """Sums over the steps that were timed."""

    steps: int = 0
    micro_batches: int = 0
    samples: int = 0
    nanoseconds: int = 0
    input_ns: int = 0
    input_calls: int = 0
    gc_ns: int = 0
    gc_calls: int = 0
    checkpoint_ns: int = 0
    checkpoint_calls: int = 0
    compile_ns: int = 0
    compile_calls: int = 0


class Blame:
    """The line that has cost a timer most, by a weighted majority vote."""

    def __init__(self) -> None:
        self.site: Site | None = None
        self._lead_ns = 0
        self._next_look_ns = 0

    def charge(self, nanoseconds: int, now: int) -> None:
        if now < self._next_look_ns and nanoseconds < self._lead_ns:
            return
        self._next_look_ns = now + _BLAME_EVERY_NS
        site = calling_site()
        if site == self.site:
            # Capped, so that a new offender takes over within a few events.
            self._lead_ns = min(self._lead_ns + nanoseconds, max(self._lead_ns, 8 * nanoseconds))
        elif nanoseconds >= self._lead_ns:
            self.site, self._lead_ns = site, nanoseconds
        else:
            self._lead_ns -= nanoseconds


class Timers:
    """The private sums leave out the routine's steps, and the public ones add them."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self._steps = self._micro_batches = self._samples = 0
        self._timed = Totals()
        self.usual_step_ns = 0
        self.usual_micro_batches = 1
        self.claimed_ns = 0  # by any timer, so that nested ones count once
        self.paused_ns = 0
        self._spent_ns = dict.fromkeys(TIMERS, 0)
        self.blame = {kind: Blame() for kind in TIMERS}
        self._buckets = [0] * (len(_BUCKETS_NS) + 1)
        self._routine_buckets = self._buckets.copy()
        self._bucketed_ns = self._routine_bucketed_ns = 0
        self._between_steps_ns = 0
        self._sections: dict[str, list[int]] = {}
        self._older = self._newer = self._timed
        self._steps_to_warm_up = WARM_UP_STEPS
        self._usual_work_ns = 0

        self.started_ns = 0  # of the step under way; 0 if that is no step to time
        self._step_micro_batches = 0
        self._feeds: dict[Feed, list[int]] = {}  # nanoseconds, calls, samples
        self._stalls: dict[str, list[int]] = {}  # nanoseconds, calls
        self._last_feed: Feed | None = None
        self._training_feeds: set[Feed] = set()
        self._previous_feeds: dict[Feed, list[int]] = {}
        self._evaluated = self._previously_evaluated = False

    @property
    def steps(self) -> int:
        return self._steps + self.routine.done[0]

    @property
    def timed(self) -> Totals:
        timed = self._timed
        return Totals._make((*map(int.__add__, timed, self.routine.done), *timed[6:]))

    @property
    def is_plain(self) -> bool:
        """Whether more steps like the last would need nothing but sums."""
        unusual = self._steps_to_warm_up or self._previously_evaluated or self._stalls or self._feeds
        return not unusual and len(self._previous_feeds) <= 1 and self.started_ns > 0

    @property
    def accumulates_plainly(self) -> bool:
        """The same for more micro-batches like the last, in the step under way."""
        feeds = self._previous_feeds
        return self._step_micro_batches > 1 and (not feeds or (len(feeds) == 1 and self._last_feed in feeds))

    @property
    def was_fed(self) -> bool:
        return bool(self._previous_feeds)

    def take_over(self, began: Done) -> bool:
        """Go on with the step in which a routine ended. True if that has had a backward pass."""
        backwards, samples, input_ns, fetches = self.routine.take_unfinished()
        self._step_micro_batches += backwards
        for feed in self._previous_feeds if fetches else ():
            totals = self._feeds.setdefault(feed, [0, 0, 0])
            totals[:] = totals[0] + input_ns, totals[1] + fetches, totals[2] + samples
        steps, _, _, elapsed, waited, _ = map(int.__sub__, self.routine.done, began)
        if self.started_ns:
            self.started_ns += elapsed
        if steps:
            weight = 1 - (7 / 8) ** steps
            self.usual_step_ns += int(weight * (elapsed / steps - self.usual_step_ns))
            self._usual_work_ns += int(weight * ((elapsed - waited) / steps - self._usual_work_ns))
        return backwards > 0

    def fetched(self, feed: Feed, nanoseconds: int, samples: int, now: int) -> None:
        self.claimed_ns += nanoseconds
        self._last_feed = feed
        if (totals := self._feeds.get(feed)) is not None:
            totals[0] += nanoseconds
            totals[1] += 1
            totals[2] += samples
        elif len(self._feeds) < 64:
            self._feeds[feed] = [nanoseconds, 1, samples]
        if nanoseconds > BLAME_ABOVE_NS and (feed in self._training_feeds or feed in self._previous_feeds):
            self.blame["input"].charge(nanoseconds, now)

    def stalled(self, kind: str, nanoseconds: int, now: int, *, blame: bool) -> None:
        self.claimed_ns += nanoseconds
        self._spent_ns[kind] += nanoseconds
        totals = self._stalls.setdefault(kind, [0, 0])
        totals[0] += nanoseconds
        totals[1] += 1
        if nanoseconds > BLAME_ABOVE_NS and blame:
            self.blame[kind].charge(nanoseconds, now)

    def section_ended(self, name: str, nanoseconds: int) -> None:
        if name in self._sections or len(self._sections) < MAX_SECTIONS:
            totals = self._sections.setdefault(name, [0, 0])
            totals[0] += nanoseconds
            totals[1] += 1

    def micro_batch_ended(self) -> None:
        self._step_micro_batches += 1

    def backward_began(self) -> None:
        """The loader that was asked last before a backward pass feeds training."""
        if self._last_feed is not None and self._last_feed not in self._training_feeds:
            if len(self._training_feeds) >= 64:
                self._training_feeds.clear()
            self._training_feeds.add(self._last_feed)

    def evaluating(self) -> None:
        self._evaluated = True

    def paused(self, nanoseconds: int) -> None:
        """Leave the agent's own pause out of the step."""
        self.claimed_ns += nanoseconds
        self.paused_ns += nanoseconds
        if self.started_ns:
            self.started_ns += nanoseconds

    def interrupt(self) -> None:
        """The loop has stopped, so the time until the next step ends is not a step."""
        self.started_ns = 0

    def restart(self) -> None:
        self.interrupt()
        self.usual_step_ns = self._usual_work_ns = 0
        self._steps_to_warm_up = WARM_UP_STEPS

    def step_missed(self) -> None:
        """Count a step that was recognised only when the next had ended, so that neither has a time."""
        self._steps += 1
        self.interrupt()

    def step_ended(self, now: int) -> None:
        feeds, self._feeds = self._feeds, {}
        validated = self._evaluated and not self._previously_evaluated
        if feeds.keys() != self._previous_feeds.keys() and self.started_ns:
            usual = self._training_feeds | self._previous_feeds.keys()
            training = {feed: totals for feed, totals in feeds.items() if feed in usual}
            validated |= len(training) < len(feeds)
        else:
            training = feeds
        # What the loop did once is validation; what it does in every step is part of the step.
        self._previous_feeds = feeds
        self._previously_evaluated, self._evaluated = self._evaluated, False

        input_ns = input_calls = samples = 0
        for waited, calls, count in training.values():
            input_ns += waited
            input_calls += calls
            samples += count
        micro_batches, self._step_micro_batches = self._step_micro_batches or 1, 0
        self._steps += 1
        self._micro_batches += micro_batches
        self._samples += samples
        self._spent_ns["input"] += input_ns

        started, self.started_ns = self.started_ns, now
        stalls = self._stalls
        if stalls:
            self._stalls = {}
        if self._steps_to_warm_up:
            self._steps_to_warm_up -= 1
            self.restart_baseline()
            if started and not validated:
                self._observe(now - started)
        elif started:
            self.usual_micro_batches = micro_batches
            self._add(now - started, validated, micro_batches, samples, input_ns, input_calls, stalls)

    def _add(
        self,
        elapsed: int,
        validated: bool,
        micro_batches: int,
        samples: int,
        input_ns: int,
        input_calls: int,
        stalls: dict[str, list[int]],
    ) -> None:
        t = self._timed
        waited = input_ns
        stalled: tuple[int, ...] = t[6:]
        if stalls:
            added = [value for kind in TIMERS[1:] for value in stalls.get(kind, (0, 0))]
            stalled = tuple(map(int.__add__, stalled, added))
            waited += sum(added[::2])
        if validated:
            # A checkpoint, or a slow first batch, beside the validation is still lost time.
            counted = min(elapsed, (self._usual_work_ns or self.usual_step_ns) + waited)
            self._between_steps_ns += elapsed - counted
        else:
            counted = elapsed
            self._observe(elapsed)
            work = max(0, elapsed - waited)
            self._usual_work_ns = (7 * self._usual_work_ns + work) >> 3 if self._usual_work_ns else work
        # Swapped whole, so that the reporting thread never sees half a step.
        head = (t[0] + 1, t[1] + micro_batches, t[2] + samples, t[3] + counted, t[4] + input_ns)
        self._timed = tuple.__new__(Totals, (*head, t[5] + input_calls, *stalled))

    def bucket_routine_steps(self) -> None:
        """On the reporting thread, where a batch costs a tenth of what it would step by step."""
        for elapsed in self.routine.take_durations():
            self._routine_buckets[bisect_left(_BUCKETS_NS, elapsed)] += 1
            self._routine_bucketed_ns += elapsed

    def _observe(self, elapsed: int) -> None:
        self._buckets[bisect_left(_BUCKETS_NS, elapsed)] += 1
        self._bucketed_ns += elapsed
        timed_steps = self._timed[0] + self.routine.done[0]
        settled = self.usual_step_ns and not self._steps_to_warm_up and timed_steps > self._older[0]
        self.usual_step_ns = (7 * self.usual_step_ns + elapsed) >> 3 if settled else elapsed

    def restart_baseline(self) -> None:
        self._older = self._newer = self.timed

    def advance_baseline(self) -> None:
        recent = self._since(self._newer)
        if recent.nanoseconds > _BASELINE_NS and recent.steps >= _BASELINE_STEPS:
            self._older, self._newer = self._newer, self.timed

    def baseline(self, queued_ns: int) -> Totals:
        """The latest steps that ran with no profiler. The device had `queued_ns` of their work left."""
        totals = self._since(self._older)
        if self._older.steps or not totals.steps:
            return totals
        # A young job's host has been running ahead, by more than the warm-up had left in the queue.
        ahead = queued_ns - (WARM_UP_STEPS - 1) * totals.nanoseconds // totals.steps
        return totals._replace(nanoseconds=totals.nanoseconds + max(0, ahead))

    def _since(self, earlier: Totals) -> Totals:
        return Totals(*map(int.__sub__, self.timed, earlier))

    def describe(self, totals: Totals) -> Message:
        described: Message = dict(zip(("steps", "micro_batches", "samples"), totals, strict=False))
        described["seconds"] = totals.nanoseconds / 1e9
        for kind, nanoseconds, calls in zip(TIMERS, totals[4::2], totals[5::2], strict=True):
            if calls:
                timer = described[kind] = {"seconds": nanoseconds / 1e9, "calls": calls}
                if (site := self.blame[kind].site) is not None:
                    timer["site"] = dict(zip(("file", "line", "function"), site, strict=True))
        return described

    def report(self) -> Message:
        self.bucket_routine_steps()
        steps, micro_batches, samples, _, waited, _ = self.routine.done
        spent = {**self._spent_ns, "input": self._spent_ns["input"] + waited}
        return {
            "steps": self._steps + steps,
            "micro_batches": self._micro_batches + micro_batches,
            "samples": self._samples + samples,
            "timed": self.describe(self.timed),
            "step_buckets": list(map(int.__add__, self._buckets, self._routine_buckets)),
            "step_bucket_seconds": (self._bucketed_ns + self._routine_bucketed_ns) / 1e9,
            "between_steps_seconds": self._between_steps_ns / 1e9,
            "timer_seconds": {kind: nanoseconds / 1e9 for kind, nanoseconds in spent.items()},
            "sections": {name: (ns / 1e9, calls) for name, (ns, calls) in self._sections.copy().items()},
        }
