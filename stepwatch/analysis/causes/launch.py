"""The kernels end faster than the host can launch them."""

from stepwatch.analysis import thresholds
from stepwatch.analysis.causes.cause import Cause, Evidence
from stepwatch.text import duration


class Launch(Cause, name="launch"):
    meaning = "short gaps between small pieces of work"
    colour = "#9068d6"

    def describe(self, share: float, evidence: Evidence) -> str:
        mean = evidence.costs.compute_seconds / (evidence.cost(self.name).calls or 1) if evidence.costs else 0
        noun = "operator" if evidence.on_cpu else "kernel"
        pieces = evidence.calls(self.name, noun)
        return f"{evidence.idle_for(share)}, between {noun}s that average {duration(mean)}: {pieces}."

    def advise(self, evidence: Evidence) -> str:
        facts = evidence.facts
        larger = f"raise {evidence.option('batch')}" + (
            f" (now {facts.batch_size})" if facts.batch_size else ""
        )
        if evidence.is_in_jax(self.name):
            return f"Launch fewer kernels: put the whole step under one jax.jit, or {larger}."
        if evidence.on_cpu:
            return f"The operators are too small to outweigh Python: {larger}, or use torch.compile."
        if facts.cuda_graphs or (evidence.costs and evidence.costs.uses_graphs):
            return (
                f"CUDA graphs are in use already: capture more of the step, fuse small kernels, or {larger}."
            )
        if facts.compiled:
            return f'The model is compiled already: add CUDA graphs with mode="reduce-overhead", or {larger}.'
        return f'Launch fewer kernels: use torch.compile(mode="reduce-overhead") or CUDA graphs, or {larger}.'

    def threshold(self, evidence: Evidence) -> float:
        if evidence.on_cpu:
            return thresholds.CPU_LAUNCH_FINDING_SHARE
        return thresholds.FINDING_SHARE if evidence.timers else thresholds.UNCORRECTED_LAUNCH_FINDING_SHARE
