"""Time and memory by operator, over the whole file."""

from bisect import bisect_right
from collections import Counter

from stepwatch.analysis.measure.breakdowns import largest_first
from stepwatch.analysis.timeline.model import Span, Thread, Timeline
from stepwatch.records.analysis import Allocation, Row, TraceMemory

_MOST_ALLOCATORS = 20
_NO_OPERATOR = "(outside operators)"


class CallTree:
    """How one thread's operators nest."""

    def __init__(self, operators: list[Span]) -> None:
        self.operators = operators
        self.parents: list[int] = []
        self._starts = [operator.start for operator in operators]
        parent = -1
        for index, operator in enumerate(operators):
            while parent >= 0 and operators[parent].end <= operator.start:
                parent = self.parents[parent]
            self.parents.append(parent)
            parent = index

    def innermost(self, time: int) -> int:
        """The index of the operator that was running, or -1."""
        index = bisect_right(self._starts, time) - 1
        while index >= 0 and self.operators[index].end < time:
            index = self.parents[index]
        return index

    def caller(self, time: int) -> str | None:
        """The outermost ATen operator, which is the one that the job called. The innermost is `empty`."""
        index = self.innermost(time)
        name = self.operators[index].name if index >= 0 else None
        while index >= 0:
            if self.operators[index].name.startswith("aten::"):
                name = self.operators[index].name
            index = self.parents[index]
        return name


def call_trees(timeline: Timeline) -> dict[Thread, CallTree]:
    threads = {operator.thread for operator in timeline.operators}
    return {
        thread: CallTree([span for span in timeline.operators if span.thread == thread]) for thread in threads
    }


def by_operator(timeline: Timeline, trees: dict[Thread, CallTree]) -> tuple[Row, ...]:
    """Each operator's own time, without that of the operators it calls, so the rows add up."""
    calls = Counter(operator.name for operator in timeline.operators)
    host = dict.fromkeys(calls, 0)
    device = dict.fromkeys(calls, 0)
    for tree in trees.values():
        for operator, parent_index in zip(tree.operators, tree.parents, strict=True):
            host[operator.name] += operator.end - operator.start
            if parent_index >= 0:
                parent = tree.operators[parent_index]
                host[parent.name] -= min(operator.end, parent.end) - operator.start
    for work in timeline.work:
        if (
            work.call
            and (own := trees.get(work.call.thread))
            and (index := own.innermost(work.call.start)) >= 0
        ):
            device[own.operators[index].name] += work.end - work.start
    return largest_first(
        Row(name, calls[name], max(0, host[name]) / 1e9, device[name] / 1e9 if timeline.work else None)
        for name in calls
    )


def trace_memory(timeline: Timeline, trees: dict[Thread, CallTree]) -> TraceMemory | None:
    events = [event for event in timeline.memory if event.on_device] or timeline.memory
    if not events:
        return None
    calls: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for event in events:
        if event.change_bytes > 0:
            tree = trees.get(event.thread)
            name = (tree.caller(event.time) if tree else None) or _NO_OPERATOR
            calls[name] += 1
            sizes[name] += event.change_bytes
    names = sorted(sizes, key=lambda name: (-sizes[name], name))[:_MOST_ALLOCATORS]
    return TraceMemory(
        peak_allocated_bytes=max(event.allocated_bytes or 0 for event in events) or None,
        peak_reserved_bytes=max(event.reserved_bytes or 0 for event in events) or None,
        operators=tuple(Allocation(name, calls[name], sizes[name]) for name in names),
    )
