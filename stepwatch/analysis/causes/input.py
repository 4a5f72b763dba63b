"""The loop waits for its loader."""

from stepwatch.analysis.causes.cause import Evidence, TimedCause
from stepwatch.records.job import Site
from stepwatch.records.wall import Place

# How to load more at once in the pipelines that are not torch's, by a part of their files' paths.
_PIPELINES = {
    "/grain/_src/": "Load batches in more worker processes (mp_prefetch(), or the DataLoader's worker_count)",
    "/tensorflow/python/data/": "Give map() num_parallel_calls=tf.data.AUTOTUNE and end with prefetch()",
    "/data_adapters/py_dataset_adapter.py": "Load batches in more workers (the PyDataset's workers)",
}


def _pipeline(place: Place) -> str | None:
    """The outermost, which hands the batches over. It is empty for torch's, and for one that is not known."""
    if place.part != "input" or place.stack is None:
        return None
    return next(
        (path for each in reversed(place.stack.frames) for path in _PIPELINES if path in each.file), ""
    )


class Input(TimedCause, name="input"):
    meaning = "waiting for the next batch"
    colour = "#ee8a2b"
    frames = (
        r"torch/utils/data/dataloader\.py:(__next__|__iter__)|/(datasets|webdataset|grain|torchdata)/.*:__(next|iter)__"
        r"|keras/src/trainers/(data_adapters|epoch_iterator)|tensorflow/python/data/ops/iterator_ops"
    )
    activity = "Waiting for batches"

    def site(self, evidence: Evidence) -> Site | None:
        """A window's samples reach into the loader. A timer knows only the line that asked for the batch."""
        return evidence.cost(self.name).site or super().site(evidence)

    def advise(self, evidence: Evidence) -> str:
        """With no evidence of whether the loader computes or waits."""
        if (workers := evidence.facts.loader_workers) is None and (pipeline := evidence.heaviest(_pipeline)):
            return f"{_PIPELINES[pipeline]}, or make each sample cheaper to load."
        now = "" if workers is None else f", now {workers}"
        setting = evidence.option("workers", "N")
        return f"Load batches in more worker processes ({setting}{now}), or make each sample cheaper to load."
