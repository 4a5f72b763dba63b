"""The catalogue's metrics as a collector of prometheus-client."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from stepwatch.exporters.compat import dcgm, npu_exporter
from stepwatch.exporters.metrics.catalogue import GROUPS
from stepwatch.exporters.metrics.metric import Metric
from stepwatch.records.snapshot import Snapshot, StepHistogram


class SnapshotCollector(Collector):
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Family]:
        snapshot = self._snapshot()
        for group in GROUPS:
            subjects = list(group.subjects(snapshot))
            for metric in group.metrics:
                family = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
                for identity, subject in subjects:
                    _add_samples(family, metric, identity, metric.read(subject))
                if family.samples:
                    yield family
        if snapshot.dcgm_hostname_label:
            yield from dcgm.families(snapshot, snapshot.dcgm_hostname_label)
        if snapshot.npu_exporter_metrics:
            yield from npu_exporter.families(snapshot)


def registry_of(snapshot: Callable[[], Snapshot]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(SnapshotCollector(snapshot))
    return registry


def _add_samples(family: Family, metric: Metric, identity: tuple[str, ...], reading: Any) -> None:
    if isinstance(reading, dict):
        for key, value in reading.items():
            own = map(str, key) if isinstance(key, tuple) else (str(key),)
            _add_samples(family, metric, (*identity, *own), value)
    elif reading is not None:
        labels = dict(zip(metric.labels, identity, strict=True))
        if isinstance(reading, StepHistogram):
            for bound, count in zip((*reading.bounds, math.inf), accumulate(reading.counts), strict=True):
                family.add_sample(f"{metric.name}_bucket", {**labels, "le": _bound(bound)}, count)
            family.add_sample(f"{metric.name}_count", labels, sum(reading.counts))
            family.add_sample(f"{metric.name}_sum", labels, reading.seconds)
        else:
            family.add_sample(metric.name, labels, reading)


def _bound(seconds: float) -> str:
    return "+Inf" if seconds == math.inf else str(seconds)
