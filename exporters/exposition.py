"""A snapshot in Prometheus's text format."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.utils import floatToGoString

from stepwatch.exporters import dcgm, npu_exporter
from stepwatch.exporters.catalogue import GROUPS
from stepwatch.exporters.metric import Metric
from stepwatch.model import Snapshot, StepHistogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(snapshot: Snapshot) -> bytes:
    return generate_latest(_Collector(snapshot))


class _Collector:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Family]:
        for group in GROUPS:
            subjects = list(group.subjects(self._snapshot))
            for metric in group.metrics:
                family = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
                for identity, subject in subjects:
                    _add_samples(family, metric, identity, metric.read(subject))
                if family.samples:
                    yield family
        if hostname_label := self._snapshot.dcgm_hostname_label:
            yield from dcgm.families(self._snapshot, hostname_label)
        if self._snapshot.npu_exporter_metrics:
            yield from npu_exporter.families(self._snapshot)


def _add_samples(family: Family, metric: Metric, identity: tuple[str, ...], reading: Any) -> None:
    if isinstance(reading, dict):
        for key, value in reading.items():
            own = map(str, key if isinstance(key, tuple) else (key,))
            _add_samples(family, metric, (*identity, *own), value)
    elif reading is not None:
        labels = dict(zip(metric.labels, identity, strict=True))
        if isinstance(reading, StepHistogram):
            for bound, count in zip((*reading.bounds, math.inf), accumulate(reading.counts), strict=True):
                family.add_sample(f"{metric.name}_bucket", {**labels, "le": floatToGoString(bound)}, count)  # type: ignore[no-untyped-call]
            family.add_sample(f"{metric.name}_count", labels, sum(reading.counts))
            family.add_sample(f"{metric.name}_sum", labels, reading.seconds)
        else:
            family.add_sample(metric.name, labels, reading)
