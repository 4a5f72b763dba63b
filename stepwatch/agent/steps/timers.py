"""Adds the recorder's events up into the always-on totals. Times are nanoseconds until they are reported."""

import threading
from bisect import bisect_left
from collections import Counter, deque
from itertools import repeat
from operator import sub
from typing import TYPE_CHECKING, Any

from stepwatch.agent.stacks import Site, site_message
from stepwatch.agent.steps.milestones import Milestones
from stepwatch.agent.steps.rhythm import Rhythm
from stepwatch.protocol import STEP_BUCKETS, TIMERS, Message

if TYPE_CHECKING:
    from stepwatch.agent.steps.recorder import Recorder

WARM_UP_STEPS = 3
# The baseline that a window carries covers one to two such stretches.
_BASELINE_NS = 10_000_000_000
_BASELINE_STEPS = 8
_SHORTEST_BASELINE_NS = 1_000_000_000
_BUCKETS_NS = [int(bound * 1e9) for bound in STEP_BUCKETS]

# An event is one of these words and some values. `Timers` has a method for each.
_EVENTS = (
    "steps",
    "input",
    "timer",
    "start",
    "stop",
    "blame",
    "evaluating",
    "paused",
    "profiled",
    "interrupt",
    "restart",
)
Event = tuple[Any, ...]
# `steps`, `micro_batches`, `samples` and `nanoseconds`; and for each timer NAME and NAME_calls.
Totals = Counter[str]


class Loader:
    def __init__(self, settings: Message) -> None:
        self.settings = settings
        self.batch_size: int | None = settings.get("batch_size")
        self.feeds = Feed(self, with_gradients=False), Feed(self, with_gradients=True)


class Feed:
    """A loader as it is used with gradients or without, and what it has given in the step under way."""

    def __init__(self, loader: Loader, *, with_gradients: bool) -> None:
        self.loader = loader
        self.with_gradients = with_gradients
        self.trains = self.exhausted = False
        self.step = self.previous_step = -2  # the latest two in which it was asked
        self.nanoseconds = self.calls = self.samples = 0
        self.sites: list[tuple[Site, int]] = []


class Blame:
    """The line that has cost a timer most, by a weighted majority vote."""

    def __init__(self) -> None:
        self.site: Site | None = None
        self._lead_ns = 0

    def charge(self, site: Site, nanoseconds: int) -> None:
        if site == self.site:
            # The lead is capped, so that a new offender takes over within a few events.
            self._lead_ns = min(self._lead_ns + nanoseconds, max(self._lead_ns, 8 * nanoseconds))
        elif nanoseconds >= self._lead_ns:
            self.site, self._lead_ns = site, nanoseconds
        else:
            self._lead_ns -= nanoseconds


class Timers:
    def __init__(self, recorder: "Recorder") -> None:
        self.timed: Totals = Counter()  # over the steps that have a time
        self.usual_step_ns = 0
        self.usual_micro_batches = 1
        self.calls = 0  # fetches and timed pauses, each a sign of progress
        self.loader = Loader({})  # the one that feeds training
        self.collections: deque[tuple[int, int]] = deque(maxlen=4096)
        self.rhythm = Rhythm()
        self._recorder = recorder
        self._milestones = Milestones()
        self._reported_steps = self._paused_ns = 0
        self._lock = threading.RLock()
        self._handlers = {name: getattr(self, f"_{name}") for name in _EVENTS}
        self._step_count = self._micro_batches = self._samples = self._backwards = 0
        self._spent: Totals = Counter(dict.fromkeys(TIMERS, 0))
        self._blames = {kind: Blame() for kind in TIMERS}
        self._buckets = Counter(dict.fromkeys(range(len(_BUCKETS_NS) + 1), 0))
        self._bucketed_ns = self._between_steps_ns = self._usual_work_ns = 0
        self._older = self._newer = self.timed.copy()
        self._steps_to_warm_up = WARM_UP_STEPS
        # When each pause ended, and its length without the pauses inside it, so that nested ones count once.
        self._claims: deque[tuple[int, int]] = deque([(0, 0)], maxlen=4096)

        self._started_ns = self._collection_ns = self._fetch_ns = 0  # 0 if there is no step to time
        self._feeds: list[Feed] = []
        self._latest_feed: Feed | None = None
        self._sums: Event = (0, 0, 0)
        self._pauses: Totals = Counter()
        self._evaluated = self._previously_evaluated = False

    def fold(self) -> None:
        """Any thread may call this."""
        with self._lock:
            latest, events = self._recorder.latest_step, self._recorder.events
            for _ in range(len(events)):
                event = events.popleft()
                self._handlers[event[0]](event)
            self._steps(("steps", latest))
            timed, newer = self.timed, self._newer
            if (
                timed["nanoseconds"] - newer["nanoseconds"] > _BASELINE_NS
                and timed["steps"] - newer["steps"] >= _BASELINE_STEPS
            ):
                self._older, self._newer = newer, timed.copy()

    def _quick_fetches(self, sums: Event) -> None:
        """They came from the feed of the last fetch that left an event."""
        (waited, calls, samples), self._sums = map(sub, sums, self._sums), sums
        if calls and (feed := self._latest_feed):
            self._enlist(feed)
            feed.nanoseconds += waited
            feed.calls += calls
            feed.samples += samples

    def _enlist(self, feed: Feed) -> None:
        if feed.step != self._step_count:
            feed.previous_step, feed.step = feed.step, self._step_count
            feed.nanoseconds = feed.calls = feed.samples = 0
            if len(self._feeds) < 64:
                self._feeds.append(feed)

    def _input(self, event: Event) -> None:
        _, began, ended, feed, samples, site = event[:6]
        self._quick_fetches(event[6:])
        if began < self._fetch_ns and self._feeds and self._feeds[-1] is not feed:
            self._feeds.pop().step = -2  # this loader's dataset reads from that one
        self._enlist(feed)
        self._latest_feed = feed
        waited = ended - began
        if waited:
            self._fetch_ns = began
            if self._claims[-1][0] > began:
                waited = self._exclusive(began, ended)
        feed.nanoseconds += waited
        feed.calls += 1
        feed.samples += samples or 0
        feed.exhausted = samples is None and ended > began  # a prefetching thread may be far ahead
        self.calls += 1
        if site is not None:
            feed.sites[7:] = [(site, waited)]

    def _exclusive(self, began: int, ended: int) -> int:
        inside = 0
        for claim_ended, nanoseconds in reversed(self._claims):
            if claim_ended <= began:
                break
            inside += nanoseconds
        return max(0, ended - began - inside)

    def _timer(self, event: Event) -> None:
        _, kind, began, ended = event
        self._claims.append((ended, nanoseconds := self._exclusive(began, ended)))
        self._spent[kind] += nanoseconds
        self._pauses.update({kind: nanoseconds, f"{kind}_calls": 1})
        self.calls += kind != "gc"
        if kind == "checkpoint":
            self._milestones.saved(ended)

    # A collection holds the GIL, so it stops the training thread wherever it runs.
    def _start(self, event: Event) -> None:
        self._collection_ns = event[1]

    def _stop(self, event: Event) -> None:
        began, self._collection_ns = self._collection_ns, 0
        if began:
            self.collections.append((began, event[1]))
            self._timer(("timer", "gc", began, event[1]))

    def _blame(self, event: Event) -> None:
        self._blames[event[1]].charge(*event[2:])

    def _evaluating(self, _event: Event) -> None:
        self._evaluated = True

    def _paused(self, event: Event) -> None:
        _, ended, nanoseconds = event
        self._claims.append((ended, nanoseconds := self._exclusive(ended - nanoseconds, ended)))
        self.rhythm.profiled = True
        if self._started_ns:
            self._started_ns += nanoseconds
            self._paused_ns += nanoseconds

    def _profiled(self, _event: Event) -> None:
        self.rhythm.profiled = True

    def _interrupt(self, _event: Event) -> None:
        """The loop has stopped, so the time until the next step ends is not a step."""
        self._started_ns = 0

    def _restart(self, _event: Event) -> None:
        self._started_ns = self.usual_step_ns = self._usual_work_ns = 0
        self._steps_to_warm_up = WARM_UP_STEPS
        self._milestones.new_optimizer(self.timed)

    def _steps(self, event: Event) -> None:
        """All steps up to one. Several come together only if no other event lies between them."""
        (now, backwards), queued, ends = event[1][:2], self._recorder.step_ends, [self._started_ns]
        while queued and queued[0] <= now:
            ends.append(queued.popleft())
        if not (steps := len(ends) - 1):
            return
        self._quick_fetches(event[1][2:])
        # What the loop does once is validation; what it does in every step is part of the step.
        validated = self._evaluated and not self._previously_evaluated
        self._previously_evaluated, self._evaluated = self._evaluated, False
        feeds, self._feeds = self._feeds, []
        if len(feeds) != 1 or not feeds[0].trains:
            training = self._training_feeds(feeds)
            validated, feeds = validated or len(training) < len(feeds), training
        waited = calls = samples = 0
        for feed in feeds:
            waited, calls, samples = waited + feed.nanoseconds, calls + feed.calls, samples + feed.samples
            self.loader, feed.step = feed.loader, self._step_count + steps - 1
            while feed.sites:
                self._blames["input"].charge(*feed.sites.pop())
        micro_batches, self._backwards = max(steps, backwards - self._backwards), backwards
        self._step_count += steps
        self._milestones.stepped(ends[1], now, self._step_count)
        self._micro_batches += micro_batches
        self._samples += samples
        self._spent["input"] += waited

        elapsed = now - self._started_ns if self._started_ns else 0
        self._started_ns, timed = now, self.timed
        if self._steps_to_warm_up:
            self._steps_to_warm_up -= 1
            self.rhythm.usual_ns = elapsed // steps
            self._older = self._newer = timed.copy()
            self.usual_step_ns = 0 if validated else elapsed
        elif elapsed:
            work = {"micro_batches": micro_batches, "samples": samples, "input": waited, "input_calls": calls}
            timed.update(work, steps=steps)
            if not validated:
                self.rhythm.add(ends, self._paused_ns, work, self._pauses)
            self.usual_micro_batches = micro_batches // steps
            if self._pauses:
                timed.update(self._pauses)
                waited += sum(self._pauses[kind] for kind in TIMERS)
            if validated:
                # A checkpoint, or a slow first batch, beside the validation is still lost time.
                counted = min(elapsed, (self._usual_work_ns or self.usual_step_ns) + waited)
                timed["nanoseconds"] += counted
                self._between_steps_ns += elapsed - counted
            else:
                timed["nanoseconds"] += elapsed
                self._usual_work_ns = _running_mean(self._usual_work_ns, max(0, elapsed - waited), steps)
                self.usual_step_ns = _running_mean(self.usual_step_ns, elapsed, steps)
        if elapsed and not validated:
            self._buckets.update(map(bisect_left, repeat(_BUCKETS_NS), map(sub, ends[1:], ends)))
            self._bucketed_ns += elapsed
        self._pauses.clear()
        self._paused_ns, self.rhythm.overdue, self.rhythm.profiled = 0, False, False

    def _training_feeds(self, feeds: list[Feed]) -> list[Feed]:
        """A new loader trains if none that is known has fed this step, and it was the last to deliver."""
        if self._recorder.has_several_threads:
            return [feed for feed in feeds if feed.with_gradients]
        if not any(feed.trains and not feed.exhausted for feed in feeds):
            delivering = [feed for feed in feeds if not feed.exhausted and feed.with_gradients]
            for feed in delivering[-1:]:
                feed.trains = True
        return [feed for feed in feeds if feed.trains or feed.previous_step == self._step_count - 1]

    def is_late(self, now: int, *, grace_ns: float = 0) -> bool:
        return now - self._started_ns > self.rhythm.limit_ns + grace_ns

    def settle(self, now: int, *, grace_ns: float) -> Message:
        """The steady steps since the last call, and up to when no more of them will be found."""
        with self._lock:
            is_timed = self._started_ns and not self._steps_to_warm_up
            self.rhythm.overdue |= self.is_late(now, grace_ns=grace_ns)
            settled = self._started_ns - self._paused_ns if is_timed and not self.rhythm.overdue else now
            return {"steady": self.rhythm.take_intervals(), "settled": settled / 1e9}

    def restart_baseline(self) -> None:
        with self._lock:
            self.fold()
            self._older = self._newer = self.timed.copy()

    def has_baseline(self) -> bool:
        totals = self.baseline(queued_ns=0)
        return totals["steps"] >= _BASELINE_STEPS and totals["nanoseconds"] >= _SHORTEST_BASELINE_NS

    def baseline(self, queued_ns: int) -> Totals:
        """The latest steps that ran with no profiler. The device had `queued_ns` of their work left."""
        with self._lock:
            self.fold()
            totals = self.timed - self._older
        if totals["steps"] and not self._older["steps"]:
            # A young job's host has been running ahead, by more than the warm-up had left in the queue.
            ahead = queued_ns - (WARM_UP_STEPS - 1) * totals["nanoseconds"] // totals["steps"]
            totals["nanoseconds"] += max(0, ahead)
        return totals

    def describe(self, totals: Totals) -> Message:
        described: Message = {name: totals[name] for name in ("steps", "micro_batches", "samples")}
        described["seconds"] = totals["nanoseconds"] / 1e9
        for kind in TIMERS:
            if calls := totals[f"{kind}_calls"]:
                timer = described[kind] = {"seconds": totals[kind] / 1e9, "calls": calls}
                if (site := self._blames[kind].site) is not None:
                    timer["site"] = site_message(site)
        return described

    def report(self) -> Message:
        with self._lock:
            self.fold()
            counted = self._step_count - self._recorder.counter.overcounted
            self._reported_steps = max(self._reported_steps, counted)
            return {
                "steps": self._reported_steps,
                "steady": self.describe(self.rhythm.totals),
                "micro_batches": self._micro_batches,
                "samples": self._samples,
                "timed": self.describe(self.timed),
                "milestones": self._milestones.report(self.timed, self.describe),
                "step_buckets": list(self._buckets.values()),
                "step_bucket_seconds": self._bucketed_ns / 1e9,
                "between_steps_seconds": self._between_steps_ns / 1e9,
                "timer_seconds": {kind: nanoseconds / 1e9 for kind, nanoseconds in self._spent.items()},
            }


def _running_mean(mean: int, total: int, count: int) -> int:
    """Of about the last eight values."""
    return (7 * mean + total) // (7 + count) if mean else total // count
