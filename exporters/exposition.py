"""A snapshot in Prometheus's text format."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from msgspec.msgpack import encode as pack
from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.utils import floatToGoString

from stepwatch.exporters.catalogue import GROUPS
from stepwatch.exporters.metric import Metric
from stepwatch.model import Snapshot, StepHistogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# The suffix of a series' name, and the values of its labels. A bucket has one more, its bound.
_Series = tuple[str, tuple[str, ...]]


class _Layout(NamedTuple):
    """One metric's text, with %s for each value. Escaping is most of a scrape's work, and series last."""

    series: bytes  # packed, since thousands of small objects would pin the memory around them
    text: str


# By metric. Only the latest scrape's are kept, so a series that has ended leaves nothing behind.
_layouts: dict[str, _Layout] = {}


def render(snapshot: Snapshot) -> bytes:
    global _layouts
    layouts, parts = {}, []
    for group in GROUPS:
        subjects = list(group.subjects(snapshot))
        for metric in group.metrics if subjects else ():
            series: list[_Series] = []
            values: list[float] = []
            for identity, subject in subjects:
                _add_samples(series, values, identity, metric.read(subject))
            if series:
                layout, packed = _layouts.get(metric.name), pack(series)
                if layout is None or layout.series != packed:
                    layout = _Layout(packed, _lay_out(metric, series))
                layouts[metric.name] = layout
                parts.append(layout.text % tuple(map(floatToGoString, values)))
    _layouts = layouts
    return "".join(parts).encode() + _in_other_exporters_names(snapshot)


def _add_samples(series: list[_Series], values: list[float], identity: tuple[str, ...], reading: Any) -> None:
    if isinstance(reading, dict):
        for key, value in reading.items():
            own = map(str, key) if isinstance(key, tuple) else (str(key),)
            _add_samples(series, values, (*identity, *own), value)
    elif isinstance(reading, StepHistogram):
        series += (("_bucket", (*identity, le)) for le in map(floatToGoString, (*reading.bounds, math.inf)))
        series += ("_count", identity), ("_sum", identity)
        values += *accumulate(reading.counts), sum(reading.counts), reading.seconds
    elif reading is not None:
        series.append(("", identity))
        values.append(reading)


def _lay_out(metric: Metric, series: list[_Series]) -> str:
    family = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
    for suffix, identity in series:
        names = (*metric.labels, "le") if suffix == "_bucket" else metric.labels
        family.add_sample(metric.name + suffix, dict(zip(names, identity, strict=True)), 0)
    lines = generate_latest(_Collector([family])).decode().replace("%", "%%").split("\n")[:-1]
    blanked = (line if line.startswith("#") else f"{line.rpartition(' ')[0]} %s" for line in lines)
    return "\n".join(blanked) + "\n"


def _in_other_exporters_names(snapshot: Snapshot) -> bytes:
    # Few daemons serve these, and the others need not carry them.
    families: list[Family] = []
    if hostname_label := snapshot.dcgm_hostname_label:
        from stepwatch.exporters import dcgm

        families += dcgm.families(snapshot, hostname_label)
    if snapshot.npu_exporter_metrics:
        from stepwatch.exporters import npu_exporter

        families += npu_exporter.families(snapshot)
    return generate_latest(_Collector(families)) if families else b""


class _Collector(NamedTuple):
    families: list[Family]

    def collect(self) -> Iterable[Family]:
        return self.families
