"""The framework's cache of device memory goes back to the driver."""

from stepwatch.analysis.causes.cause import Evidence, HostCause
from stepwatch.analysis.timeline.classify import releases_memory
from stepwatch.analysis.timeline.intervals import Intervals, union
from stepwatch.analysis.timeline.model import Call, Timeline


class Allocator(HostCause, name="allocator"):
    meaning = "getting or freeing device memory"
    colour = "#a3714a"
    advice = (
        "Remove torch.cuda.empty_cache() from the loop. If shapes vary or memory is nearly full, "
        "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    )

    def host_time(self, timeline: Timeline, calls: list[Call]) -> Intervals:
        return union((call.start, call.end) for call in calls if call.kind == "allocator")

    def origin(self, calls: list[Call]) -> Intervals:
        """Allocating again all over the step is only the consequence of giving the memory back."""
        return [(call.start, call.end) for call in calls if releases_memory(call)]

    def describe(self, share: float, evidence: Evidence) -> str:
        calls = evidence.calls(self.name, "call")
        return f"{evidence.idle_for(share)}, in {calls} that get or free memory from the driver."
