"""What every reader produces: host and device activity, in integer nanoseconds on one clock."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from stepwatch.analysis.timeline.columns import MemoryUse, Operators, Samples, Span, Thread
from stepwatch.analysis.timeline.intervals import Interval, Intervals, union
from stepwatch.records.analysis import CauseName, Kernel, PipeUse
from stepwatch.records.job import WindowRecord

__all__ = ["TIMED_CAUSES", "Call", "CallKind", "Span", "StepTotals", "Timeline", "Work", "WorkKind"]

CallKind = Literal["launch", "graph", "copy", "sync", "allocator"]
# `transfer` crosses the host link; `copy` and `fill` stay on the device.
WorkKind = Literal["kernel", "transfer", "copy", "fill"]

# The causes that the agent's always-on timers measure. Where ranges overlap, the earlier wins.
TIMED_CAUSES: tuple[CauseName, ...] = ("gc", "checkpoint", "compile", "input")


class Call(Struct, gc=False):
    """A call into the device's runtime."""

    start: int
    end: int
    kind: CallKind
    name: str
    thread: Thread
    has_work: bool = False


class Work(Struct, gc=False):
    """Something that a device did, and the call that asked for it."""

    start: int
    end: int
    kind: WorkKind
    name: str
    kernel_class: str  # as in `classify.py`; whatever is no kernel is a `copy`
    device: int | str
    call: Call | None = None
    size_bytes: int = 0
    stream: int | str | None = None  # which runs its work in order
    blocks_per_sm: float = 0.0  # under 1, a kernel leaves multiprocessors empty; 0 if unknown


class StepTotals(NamedTuple):
    """A profiler's own split of all steps, in seconds."""

    steps: int
    computing: float
    communicating: float  # with no compute beside it
    overlapped: float
    free: float
    source: str


class Timeline(Struct, kw_only=True):
    """Every list is sorted by time; of two spans that start together the longer comes first."""

    format: str
    origin_ns: int = 0  # the Unix time of this clock's zero
    work: list[Work] = []
    untimed_work: list[Work] = []  # the profiler lost their times; only the duration may be right
    calls: list[Call] = []
    operators: Operators = field(default_factory=Operators)
    ranges: list[Span] = []
    steps: list[Span] = []
    infers_steps: bool = False  # the first one then holds all that came before it
    memory: MemoryUse | None = None
    samples: Samples = field(default_factory=Samples)
    empties_cache: bool | None = None  # whether the job calls `empty_cache`, where its stacks tell
    training_thread: Thread | None = None
    device_name: str | None = None
    device_type: str = "cuda"  # as `JobFacts.device`, unless the CPU does the work
    has_tensor_cores: bool = True
    launches_overlap: bool = False  # they include a wait in a queue, so their times cannot be summed
    lacks_host: bool = False  # and the reader's notes say so
    step_totals: StepTotals | None = None  # set where `work` is known to have been cut short
    unread_device: str | None = None  # an accelerator whose events the reader cannot interpret
    rank: int | None = None
    record: WindowRecord | None = None
    processes: dict[Thread, int] = {}  # by thread, in a format that can hold several
    notes: tuple[str, ...] = ()  # what the reader has to say of its input
    measured_span: Interval | None = None  # set where the ledger must not reach the steps' outer edges
    pipes: tuple[PipeUse, ...] = ()
    ai_cpu_kernels: tuple[Kernel, ...] = ()

    @property
    def on_cpu(self) -> bool:
        if self.record:
            return self.record.facts.device == "cpu"
        launches = any(call.kind in ("launch", "graph") for call in self.calls)
        return not (self.work or self.untimed_work or launches or self.unread_device)

    def note_left_out(self, events: int) -> None:
        if events:
            self.notes += (f"Events with no start or no end are left out: {events}.",)

    def time_in(self, *kinds: str) -> Intervals:
        return union((span.start, span.end) for span in self.ranges if span.kind in kinds)
