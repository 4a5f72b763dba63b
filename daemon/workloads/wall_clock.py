"""One process's account of its wall clock, from its start. Every second enters it exactly once."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.wall import ledger
from stepwatch.analysis.wall.books import add_into, summed, thinned, with_samples
from stepwatch.analysis.wall.join import Interval, Setting, join
from stepwatch.analysis.wall.span import Gaps
from stepwatch.analysis.wall.verdict import judge_wall
from stepwatch.records.analysis import Part, Phase, Verdict
from stepwatch.records.wall import Book, Place, Sample, Side, Spent, WallLedger

MOST_UNRECORDED = 256


class Entered(NamedTuple):
    start: float
    end: float
    spent: Spent
    share: float  # of its device


class WallClock:
    def __init__(self, started_at: float) -> None:
        self.started_at = self.until = started_at
        self.books: tuple[Book, ...] = ()
        self.seconds = defaultdict[tuple[Phase, Part], float](float)  # of a device, which others may share
        self.journal: deque[Entered] = deque(maxlen=MOST_UNRECORDED)  # its run's record takes these out
        self.verdict = Verdict()
        self.present = WallLedger()
        self.step_seconds: float | None = None  # with all that lies between steps
        self.exchange_ratio: float | None = None
        self.running_since: float | None = None  # the end of its start-up
        self._seen_since = started_at
        self._knows_startup = False
        self._gaps = Gaps()
        self._busy_seconds = self._evaluating_seconds = 0.0
        self._usual = Book(started_at, started_at)
        self._usual_steady: Spent = {}

    def add_unseen(self, until: float, *, is_startup: bool) -> None:
        """The time before anything watched. Until it has loaded a framework, a process runs host code."""
        if until > self.until:
            seconds, place = (
                until - self.until,
                Place("startup", "host_code") if is_startup else Place("other", "unknown"),
            )
            side = Side(seconds, seconds * is_startup, seconds * is_startup, idle_at={place: seconds})
            self._enter(Book(self.until, until, rest=side), {place: seconds}, 1.0)
            self._seen_since = until
            self.running_since, self._knows_startup = None if is_startup else until, not is_startup

    def add(
        self,
        until: float,
        steady: Sequence[Interval],
        samples: Sequence[Sample],
        setting: Setting,
        by_steps: Spent,
        *,
        own: Spent | None = None,
        steps: int = 0,
        device_share: float = 1.0,
    ) -> float:
        """Gives the seconds of the steps' device work that fell between them.

        `by_steps` has the shares of the verdict's steps, and `own` those of these, if they differ.
        """
        by_steps = by_steps if own is None else own
        steady = [(max(start, self.until), min(end, until), profiled) for start, end, profiled in steady]
        steady = [interval for interval in steady if interval[1] > interval[0]]
        if setting.expects_steps and not self._knows_startup:  # what had looked like work was still start-up
            self.running_since, self._knows_startup = None, True
        self._knows_startup |= bool(steady)
        if self.running_since is None:
            ends_at = steady[0][0] if steady else until
            early = [sample for sample in samples if sample.at <= ends_at or not steady]
            self._add_startup(ends_at, early, setting, device_share)
            samples = [sample for sample in samples if steady and sample.at > ends_at]
            self.running_since = ends_at if steady else self.running_since
        if until <= self.until:
            return 0.0
        book = join((self.until, until), steady, samples, setting)
        book.steps, book.by_steps = (
            steps,
            {place: share * book.steady.seconds for place, share in by_steps.items()},
        )
        edges = [self.until, *(edge for interval in steady for edge in interval[:2]), until]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if end > start and setting.trains:
                self._gaps.add(start, end)
        rest = ledger.rest_seconds(
            book.rest, summed([self._usual, book], self._usual.start, until).rest, by_steps
        )
        usual = self._usual_steady if own is None else {}
        spent = ledger.spread(book.steady.seconds, usual or ledger.steady_seconds(book.steady, book.by_steps))
        add_into(spent, rest)
        self._enter(book, spent, device_share)
        return (
            0.0
            if setting.on_cpu
            else sum(s for p, s in rest.items() if p.phase == "training" and p.part == "useful")
        )

    def _add_startup(
        self, until: float, samples: Sequence[Sample], setting: Setting, device_share: float
    ) -> None:
        if until <= self.until:
            return
        book = join((self.until, until), (), samples, setting._replace(phase="startup"))
        spent = ledger.rest_seconds(book.rest, summed([self._usual, book], self._usual.start, until).rest, {})
        self._enter(book, spent, device_share)
        # With no steps to tell, start-up ends with the first real work.
        self._busy_seconds += sum(seconds for place, seconds in spent.items() if place.part == "useful")
        if setting.expects_steps:
            # A script that only evaluates may still have made an optimiser.
            self._evaluating_seconds += sum(each.seconds for each in samples if each.evaluating)
            longest = max(self._busy_seconds, self._evaluating_seconds)
            works = longest >= thresholds.WORKING_SECONDS_WITH_OPTIMIZER
        else:
            works = any(sample.stack.in_model or sample.evaluating for sample in samples)
            works |= self._busy_seconds >= thresholds.WORKING_SECONDS
        if works:
            self.running_since = until

    def _enter(self, book: Book, spent: Spent, device_share: float) -> None:
        self.books, self.until = thinned([*self.books, book], self.running_since), book.end
        self.journal.append(Entered(book.start, book.end, spent, device_share))
        for place, seconds in spent.items():
            if seconds > thresholds.SMALLEST_SHARE:  # each key becomes a series
                self.seconds[place.phase, place.part] += device_share * seconds

    def judge(self, by_steps: Spent, evidence: Evidence, notes: tuple[str, ...], least_span: float) -> None:
        """Start-up is judged only if it is long, and it is left out once it is over."""
        since = self._seen_since if self.running_since is None else self.running_since
        if self.running_since is None:
            span = self.until - since
        elif evidence.timers is None:
            # No steps show its cycles, and its first work may still have been start-up.
            span = min(thresholds.SPANS_WITHOUT_STEPS * least_span, 0.75 * (self.until - since))
        else:
            span = self._gaps.span(self.until, least_span)
        book = self._usual = summed(self.books, max(since, self.until - span), self.until)
        book.by_steps = {place: share * book.steady.seconds for place, share in by_steps.items()}
        sampled = with_samples(self.books, book, since, thresholds.SAMPLES_FOR_A_FIX)
        self.exchange_ratio = ledger.exchange_ratio(sampled.steady)
        self._usual_steady = ledger.steady_seconds(book.steady, book.by_steps, sampled.steady)
        spent, seconds = ledger.rest_seconds(book.rest, sampled.rest, by_steps), book.end - book.start
        add_into(spent, self._usual_steady)
        shortest = (
            thresholds.LONG_STARTUP_SECONDS
            if self.running_since is None
            else min(least_span, thresholds.SHORTEST_SPAN_SECONDS)
        )
        is_measured = sum(book.by_steps.values()) >= thresholds.MEASURED_SHARE * seconds
        if not spent or (min(span, self.until - since) < shortest and not is_measured):
            self.verdict, self.present = Verdict(), WallLedger()
            return
        explained = {
            part: share * book.steady.seconds / seconds for part, share in _by_part(by_steps).items()
        }
        evidence = replace(evidence, seen=ledger.sampled_shares(sampled))
        self.verdict = judge_wall(spent, explained, evidence, self.verdict, notes)
        self.present = ledger.wall_ledger(spent)
        self.step_seconds = seconds / book.steps if book.steps else None


def _by_part(shares: Spent) -> dict[Part, float]:
    return {place.part: share for place, share in shares.items()}
