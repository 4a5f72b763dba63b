"""The evidence on a process's wall clock, and the ledger that is made of it. Times are monotonic seconds."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct

from stepwatch.records.analysis import CauseName, Part, Phase, Shares
from stepwatch.records.job import Frame, Site, TrainerName

# `python` holds the GIL, `native` computes without it, and `gc` is inside a garbage collection.
Doing = Literal["waiting", "python", "native", "gc"]
# `gil` is of another thread, which keeps the training thread waiting. `source` makes the loop's own batches.
Role = Literal["", "gil", "source"]


@dataclass(frozen=True, eq=False)
class Stack:
    """Equal stacks are one object, so that they are cheap keys. `analysis/wall/stacks.py` makes them."""

    frames: tuple[Frame, ...]  # innermost first
    section: str = ""
    site: Site | None = None
    cause: CauseName | None = None  # if its frames alone show one
    in_model: bool = False
    trains: bool = False
    in_engine: bool = False  # innermost in autograd's engine, which has a thread for each accelerator
    imports: bool = False
    in_wait: bool = False  # in one of the standard library's ways to wait for an event
    awaits_worker: bool = False  # in a queue, a future or a pipe, which another thread or process serves
    in_host_library: bool = False  # such as NumPy, whose native code is no operator
    in_server: bool = False
    in_jax: bool = False
    role: Role = ""
    loads: bool = False  # in a loader's own work, and not in the wait for its workers
    traces_autograd: bool = False  # anomaly detection takes an operator's stack
    trainer: TrainerName | None = None

    @property
    def hides_in_operators(self) -> bool:
        """A window on the CPU takes this time for work."""
        return self.traces_autograd or self.role == "gil"

    @property
    def working_frame(self) -> Frame | None:
        """The innermost named function of the user's or of a library's."""
        named = (
            each for each in self.frames if each.origin in ("user", "library") and "<" not in each.function
        )
        return next((Frame(each.file, 0, each.function, each.origin) for each in named), None)


class Sample(NamedTuple):
    at: float
    seconds: float  # since the one before
    stack: Stack
    doing: Doing
    evaluating: bool = False
    near_training: bool = False  # seen from outside, soon before or after a backward pass


class Place(NamedTuple):
    """What some seconds of the wall clock went to."""

    phase: Phase
    part: Part
    stack: Stack | None = None
    waiting: bool = False

    @property
    def site(self) -> Site | None:
        return self.stack.site if self.stack else None


Spent = dict[Place, float]  # seconds
K = TypeVar("K")


def heaviest(spent: Spent, key: Callable[[Place], K | None]) -> tuple[K | None, float]:
    """The key with the most seconds, and those seconds. Places whose key is None are left out."""
    totals = defaultdict[K | None, float](float)
    for place, seconds in spent.items():
        if (found := key(place)) is not None:
            totals[found] += seconds
    return max(totals.items(), key=lambda item: item[1], default=(None, 0.0))


@dataclass
class Side:
    """The steady steps of some stretch, or all the rest of it."""

    seconds: float = 0.0
    measured: float = 0.0  # those of them for which the device gave readings
    idle: float = 0.0  # of the measured ones
    estimated: float = 0.0  # those for which only the samples can tell, as on the CPU
    samples: float = 0.0
    # What the samples saw, each weighed by its seconds and by how idle or busy the device was just then.
    idle_at: dict[Place, float] = field(default_factory=dict)
    busy_at: dict[Place, float] = field(default_factory=dict)


@dataclass
class Book:
    """The evidence on one stretch. It does not change once it is in a snapshot."""

    start: float
    end: float
    steps: float = 0.0
    steady: Side = field(default_factory=Side)
    rest: Side = field(default_factory=Side)
    # The steady seconds as timers and windows explained them at the time. They may leave some open.
    by_steps: dict[Place, float] = field(default_factory=dict)


class Line(Struct, frozen=True):
    """One line's share of the wall clock, for one cause in one phase."""

    where: str
    site: Site
    cause: CauseName
    phase: Phase
    lost_ratio: float


class WallLedger(Struct, frozen=True):
    seconds: float = 0.0  # that it covers
    by_phase: dict[Phase, Shares] = {}  # all of these together sum to 1
    lines: tuple[Line, ...] = ()  # those that lose most

    @property
    def phases(self) -> dict[Phase, float]:
        return {phase: sum(shares.values()) for phase, shares in self.by_phase.items()}
