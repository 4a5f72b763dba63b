"""The loop waits for its loader."""

from stepwatch.analysis.causes.cause import Evidence, TimedCause
from stepwatch.text import counted

# Each worker holds batches in memory, and a node's idle cores are shared by all of its ranks.
_WORKERS_TO_ADD = 8


class Input(TimedCause, name="input"):
    meaning = "waiting for the next batch"
    colour = "#ee8a2b"
    frames = (
        r"torch/utils/data/dataloader\.py:(__next__|__iter__)|/(datasets|webdataset|grain|torchdata)/.*:__(next|iter)__"
        r"|keras/src/trainers/(data_adapters|epoch_iterator)|tensorflow/python/data/ops/iterator_ops"
    )
    activity = "Waiting for batches"

    def advise(self, evidence: Evidence) -> str:
        facts = evidence.facts
        workers, cores = facts.loader_workers, facts.idle_cores
        if workers is None:
            return "Load batches in more worker processes (num_workers), or make each sample cheaper to load."
        setup = f"num_workers={workers}"
        if cores is None:
            first = f"{setup}: raise it, or make each sample cheaper to load."
        elif cores < 1:
            first = f"{setup}, and no core is idle: preprocess ahead of time, or give the job more cores."
        else:
            idle = f"{counted(int(cores), 'core is', 'cores are')} idle"
            more = min(int(cores), max(workers, _WORKERS_TO_ADD))
            first = f"{setup}, and {idle}: try num_workers={workers + more}."
        extras = []
        if facts.pin_memory is False and not evidence.on_cpu:
            extras.append("pin_memory=True")
        if workers and facts.persistent_workers is False:
            extras.append("persistent_workers=True")
        return f"{first} Also set {' and '.join(extras)}." if extras else first
