"""From a book to the seconds that each place took. They always sum to the book's own seconds."""

from collections import defaultdict

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes import CAUSES
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.fixes.fix import ON_THE_HOST
from stepwatch.analysis.wall.books import add_into
from stepwatch.analysis.wall.stacks import stack_at
from stepwatch.records.analysis import Part, Phase, Shares
from stepwatch.records.job import Site
from stepwatch.records.wall import Book, Line, Place, Side, Spent, WallLedger

LINES_SHOWN = 5
_SMALLEST_LINE = 0.01
_UNKNOWN = Place("training", "unknown")


def resolve(book: Book) -> Spent:
    spent = steady_seconds(book.steady, book.by_steps)
    add_into(spent, rest_seconds(book.rest, book.rest, book.by_steps))
    return spent


def step_shares(ledger: Shares, evidence: Evidence) -> Spent:
    """A verdict on steps, as places. What it only guesses is left open, for the device and the samples."""
    guessed = {"unknown"} if evidence.on_cpu or not evidence.costs else set()
    guessed |= set() if evidence.costs else {"useful"}
    sites: dict[Part, Site | None] = {
        name: cause.site(evidence) for name, cause in CAUSES.items() if name in ledger
    }
    return {
        Place("training", part, stack_at(sites.get(part))): share
        for part, share in ledger.items()
        if part not in guessed
    }


def spread(seconds: float, weights: Spent, fallback: Place = _UNKNOWN) -> Spent:
    total = sum(weights.values())
    if seconds <= 0:
        return {}
    return (
        {place: seconds * weight / total for place, weight in weights.items()}
        if total
        else {fallback: seconds}
    )


def _is_busy(part: Part) -> bool:
    return part == "useful" or (part != "unknown" and part != "no_demand" and CAUSES[part].keeps_device_busy)


def _split(side: Side, usual: Side) -> tuple[float, float]:
    """The idle seconds and the busy ones. The others are unknown."""
    estimated = side.estimated if usual.samples >= 1 else 0.0
    idle, busy = sum(usual.idle_at.values()), sum(usual.busy_at.values())
    idle_seconds = side.idle + estimated * idle / ((idle + busy) or 1.0)
    return idle_seconds, max(0.0, side.measured + estimated - idle_seconds)


def rest_seconds(side: Side, usual: Side, by_steps: Spent) -> Spent:
    """Outside steady steps, the device says how much, and the samples say where.

    `usual` is a longer stretch, whose samples stand in where this one's missed most of the time.
    """
    sampled = sum(side.idle_at.values()) + sum(side.busy_at.values())
    idle, busy = _split(side, side if side.samples >= 1 and sampled > side.estimated / 2 else usual)
    own = sum(side.idle_at.values()) > idle / 2
    spent = spread(idle, (side if own else usual).idle_at)
    as_in_steps = {place: share for place, share in by_steps.items() if _is_busy(place.part)}
    for place, seconds in spread(busy, (side if sampled > busy / 2 else usual).busy_at).items():
        is_step_work = place[:2] == ("training", "useful")
        add_into(spent, spread(seconds, as_in_steps if is_step_work else {}, place))
    unknown = {place: weight for place, weight in side.idle_at.items() if place.part == "unknown"}
    add_into(spent, spread(side.seconds - idle - busy, unknown, Place("other", "unknown")))
    return spent


def steady_seconds(side: Side, by_steps: Spent, usual: Side | None = None) -> Spent:
    """Timers and windows come first. The device and the samples check them, and explain what they leave.

    `usual` is a longer stretch, whose samples give steadier lines.
    """
    idle, busy = _split(side, side)
    blind = max(0.0, side.seconds - idle - busy)
    busy_parts = {place: seconds for place, seconds in by_steps.items() if _is_busy(place.part)}
    idle_parts = {p: s for p, s in by_steps.items() if p not in busy_parts and p.part != "unknown"}
    busy_claim, idle_claim = sum(busy_parts.values()), sum(idle_parts.values())
    left_open = max(0.0, side.seconds - sum(by_steps.values()))

    noise = side.samples**-0.5 if side.estimated and side.samples else 0.0
    slack = (thresholds.UTILIZATION_SLACK + noise) * side.seconds
    hidden = busy_claim * _share_in_operators(usual or side) if side.estimated else 0.0
    busy_claim -= hidden
    # A device reads as idle during much of a pageable copy, so its activity can check only the kernels.
    kernels = busy_claim - sum(seconds for place, seconds in busy_parts.items() if place.part == "transfer")
    if kernels > busy + blind + slack:  # a window has missed a stall that comes only now and then
        busy_claim *= (busy + blind) / kernels
    if left_open > slack and side.measured and idle_claim > idle + blind + slack:  # the device hid that wait
        idle_claim = idle + blind
    left = max(0.0, side.seconds - busy_claim - idle_claim)
    more_idle = min(left, max(hidden, idle - idle_claim))
    more_busy = min(
        left - more_idle, max(0.0, busy - busy_claim), left if left_open > 1e-9 * side.seconds else 0.0
    )

    spent = spread(busy_claim, busy_parts)
    for place, seconds in spread(idle_claim, idle_parts).items():
        add_into(spent, spread(seconds, _seen_at(place, (usual or side).idle_at), place))
    claimed = {place.part for place, seconds in idle_parts.items() if seconds > 0}
    others = {
        p: weight for p, weight in side.idle_at.items() if p.part == "host_code" or p.part not in claimed
    }
    add_into(spent, spread(more_idle, others if sum(others.values()) > more_idle / 4 else side.idle_at))
    add_into(spent, spread(more_busy, side.busy_at))
    add_into(spent, spread(left - more_idle - more_busy, {}))
    return spent


def _share_in_operators(side: Side) -> float:
    """Of what a window on the CPU has taken for work, the part that the samples show to be none."""
    hidden = sum(
        weight for place, weight in side.idle_at.items() if place.stack and place.stack.hides_in_operators
    )
    return hidden / ((hidden + sum(side.busy_at.values())) or 1.0)


def _seen_at(place: Place, seen: Spent) -> Spent:
    """The sampled stacks through the line that a timer or a window blames, or of its cause if it has none.

    Those two see only the training thread, and no further than into a loader. So the samples may know better.
    """
    contending = {
        other: weight for other, weight in seen.items() if other.stack and other.stack.role == "gil"
    }
    if place.part in ON_THE_HOST and sum(contending.values()) > thresholds.SAMPLED_PART * sum(seen.values()):
        return contending
    site = None if place.part == "input" else place.site
    found: Spent = {}
    for other, weight in seen.items():
        if other.stack and (other.stack.site == site if site else other.part == place.part):
            add_into(
                found,
                {other if other.stack.role or other.stack.loads else other._replace(part=place.part): weight},
            )
    return found


def sampled_shares(book: Book) -> Spent:
    """The idle time as the samples alone would place it, in shares of the whole book."""
    shares: Spent = {}
    for side in (book.steady, book.rest):
        add_into(shares, spread(_split(side, side)[0] / ((book.end - book.start) or 1.0), side.idle_at))
    return shares


def exchange_ratio(side: Side) -> float | None:
    """By the samples alone, which on an accelerator cannot see a collective."""
    if not side.estimated or side.samples < thresholds.SAMPLES_FOR_A_FIX / 2:
        return None
    waiting = sum(weight for place, weight in side.busy_at.items() if place.part == "communication")
    return waiting / (sum(side.busy_at.values()) + sum(side.idle_at.values()))


def shares_of(spent: Spent) -> Shares:
    total, shares = sum(spent.values()), defaultdict[Part, float](float)
    for place, seconds in spent.items():
        shares[place.part] += seconds / total
    return dict(shares)


def sites_by_line(spent: Spent) -> dict[Site | None, Site | None]:
    """One site for each line. A stack that was read as it changed may name another function there."""
    sites = [place.site for place in sorted(spent, key=spent.__getitem__) if place.site]
    heaviest = {(site.file, site.line): site for site in sites}
    return {None: None, **{site: heaviest[site.file, site.line] for site in sites}}


def wall_ledger(spent: Spent) -> WallLedger:
    same_line = sites_by_line(spent)
    total = sum(spent.values())
    by_phase: dict[Phase, Shares] = {}
    lines = defaultdict[tuple[Site, Part], dict[Phase, float]](lambda: defaultdict(float))
    for (phase, part, stack, _), seconds in spent.items():
        if seconds > thresholds.SMALLEST_SHARE * total:
            shares = by_phase.setdefault(phase, {})
            shares[part] = shares.get(part, 0.0) + seconds / total
        if stack and (site := same_line[stack.site]):
            lines[site, part][phase] += seconds / total
    ranked = [
        Line(site.where, site, part, max(phases, key=phases.__getitem__), sum(phases.values()))
        for (site, part), phases in lines.items()
        if part != "useful" and part != "unknown" and part != "no_demand"
    ]
    ranked.sort(key=lambda line: -line.lost_ratio)
    return WallLedger(
        total, by_phase, tuple(each for each in ranked[:LINES_SHOWN] if each.lost_ratio >= _SMALLEST_LINE)
    )
