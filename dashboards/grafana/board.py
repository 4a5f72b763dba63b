"""A dashboard: its variables, and rows of panels that are laid out in the order given."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from grafanalib import core

from stepwatch.dashboards.grafana.panels import DATA_SOURCE, Json, Panel, to_json
from stepwatch.dashboards.promql import expand
from stepwatch.dashboards.settings import Settings

_SCHEMA_VERSION = 39  # Grafana 11.0's
_GRID_WIDTH = 24
_KEYS = (
    "uid",
    "title",
    "description",
    "tags",
    "editable",
    "graphTooltip",
    "refresh",
    "schemaVersion",
    "time",
)
_ON_TIME_RANGE_CHANGE = 2


@dataclass(frozen=True)
class Variable:
    label: str
    series: str  # whose label gives the choices
    many: bool = False


@dataclass(frozen=True, kw_only=True)
class Board:
    """In a query, `{@}` or `{@, more}` matches what the variables have chosen."""

    name: str
    description: str
    since: str
    variables: Sequence[Variable]
    rows: Mapping[str, Sequence[Panel]]

    def model(self, settings: Settings) -> Json:
        kept = [Variable(label, "stepwatch_build_info", many=True) for label in settings.keep_labels]
        variables = [*kept, *self.variables]
        dashboard = core.Dashboard(
            uid=f"stepwatch-{self.name}",
            title=f"Stepwatch / {self.name.capitalize()}",
            description=self.description,
            tags=["stepwatch"],
            graphTooltip=core.GRAPH_TOOLTIP_MODE_SHARED_CROSSHAIR,
            refresh="1m",
            schemaVersion=_SCHEMA_VERSION,
            time=core.Time(f"now-{self.since}", "now"),
        )
        built = to_json(dashboard)
        choosers = [_chooser(each, variables[:index], settings) for index, each in enumerate(variables)]
        return {key: built[key] for key in _KEYS} | {
            "timezone": "browser",
            "links": [_OTHER_BOARDS],
            "templating": {"list": [_DATA_SOURCE_CHOOSER, *choosers]},
            "panels": [
                _fitted(panel, number, variables, settings)
                for number, panel in enumerate(self._laid_out(), 1)
            ],
        }

    def _laid_out(self) -> Iterator[Json]:
        bottom = 0
        for title, panels in self.rows.items():
            place = {"x": 0, "y": bottom, "w": _GRID_WIDTH, "h": 1}
            yield {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": place}
            x, y, bottom = 0, bottom + 1, bottom + 1
            for panel in panels:
                if x + panel.width > _GRID_WIDTH:
                    x, y = 0, bottom
                yield panel.model | {"gridPos": {"x": x, "y": y, "w": panel.width, "h": panel.height}}
                x, bottom = x + panel.width, max(bottom, y + panel.height)


def _fitted(panel: Json, number: int, variables: Sequence[Variable], settings: Settings) -> Json:
    panel = copy.deepcopy(panel) | {"id": number}
    for target in panel.get("targets", ()):
        target["expr"] = _query(target["expr"], variables, settings)
    return panel


def _query(query: str, variables: Sequence[Variable], settings: Settings) -> str:
    chosen = ", ".join(f'{v.label}{"=~" if v.many else "="}"${v.label}"' for v in variables)
    query = re.sub(r"\{@(, )?", lambda found: "{" + chosen + (found[1] or "" if chosen else ""), query)
    return expand(query.replace("{}", ""), settings)


def _chooser(variable: Variable, earlier: Sequence[Variable], settings: Settings) -> Json:
    series = _query(f"{variable.series}{{@}}", earlier, settings)
    everything = {"allValue": ".*", "current": {"text": "All", "value": "$__all"}} if variable.many else {}
    return {
        "type": "query",
        "name": variable.label,
        "label": variable.label.capitalize(),
        "datasource": DATA_SOURCE,
        "query": f"label_values({series}, {variable.label})",
        "refresh": _ON_TIME_RANGE_CHANGE,
        "sort": 1,
        "multi": variable.many,
        "includeAll": variable.many,
        **everything,
    }


_DATA_SOURCE_CHOOSER = {
    "type": "datasource",
    "name": "datasource",
    "label": "Data source",
    "query": "prometheus",
}
_OTHER_BOARDS = {
    "type": "dashboards",
    "title": "Stepwatch",
    "tags": ["stepwatch"],
    "asDropdown": False,
    "includeVars": True,
    "keepTime": True,
    "targetBlank": False,
    "icon": "dashboard",
    "tooltip": "",
}
