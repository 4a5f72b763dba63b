"""What torch's names for ranges and operators tell about a step, whichever profiler recorded them."""

import re
from functools import lru_cache

from stepwatch.analysis.timeline.intervals import union
from stepwatch.analysis.timeline.model import Span, Timeline

_BACKWARD_OPERATOR = re.compile(r"autograd::engine::evaluate_function|\w+Backward\d*$|.*::AccumulateGrad$")
_RANGE_KINDS = re.compile(
    r"(?P<step>ProfilerStep#)"
    r"|(?P<input>enumerate\(DataLoader\)|enumerate\(DataPipe\))"
    r"|(?P<optimizer>Optimizer\.step#)"
    r"|(?P<collective>gloo:)"
    r"|(?P<compile>.*\(dynamo_timed\)$)"
)


@lru_cache(maxsize=4096)
def range_kind(name: str) -> str | None:
    match = _RANGE_KINDS.match(name)
    return match.lastgroup if match else None


def backward_passes(timeline: Timeline) -> list[Span]:
    """Runs of autograd's operators, with no other operator or optimiser step between them."""
    names = {name for name in {span.name for span in timeline.operators} if _BACKWARD_OPERATOR.match(name)}
    pieces = union((span.start, span.end) for span in timeline.operators if span.name in names)
    thread = timeline.training_thread or 0
    others = iter([span.start for span in timeline.operators if span.thread == thread])
    passes: list[Span] = []
    other = next(others, None)
    for start, end in pieces:
        if passes and (other is None or other >= start):
            passes[-1].end = end
        else:
            passes.append(Span(start, end, "backward", thread, "backward"))
        while other is not None and other < end:
            other = next(others, None)
    return passes
