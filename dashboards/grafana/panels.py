"""The kinds of panel, built with grafanalib and brought up to the schema of Grafana 11 and 12."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from grafanalib import core

from stepwatch.analysis.causes import CAUSES

Json = dict[str, Any]

DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_PANEL_KEYS = ("type", "title", "description", "datasource", "fieldConfig", "options", "transformations")
_TARGET_KEYS = ("refId", "expr", "legendFormat", "format", "instant")
# One colour for a cause in every panel.
_COLORS: dict[str, str] = {
    "useful": "green",
    "unexplained": "#8e8e8e",
    "working": "#7a9e9f",
    "busy_no_agent": "#b5b5b5",
    **{str(name): cause.colour for name, cause in CAUSES.items()},
    "starting": "super-light-blue",
    "stalled": "red",
    "hung": "dark-red",
    "empty": "#8f5b34",
    "idle_no_agent": "#c69c6d",
}


@dataclass(frozen=True)
class Panel:
    model: Json
    width: int  # of 24
    height: int


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    unit: str = "short"


def to_json(value: object) -> Any:
    """grafanalib writes null for whatever was not given, which the schema does not allow."""
    text = json.dumps(value, default=lambda part: part.to_json_data())
    return json.loads(text, object_hook=lambda found: {k: v for k, v in found.items() if v is not None})


def graph(
    title: str, description: str, unit: str, lines: Mapping[str, str], *, width: int = 8, causes: bool = False
) -> Panel:
    """`lines` maps legends to queries. With `causes` they are stacked, in the colours of the ledger."""
    colors = [_override(name, color={"mode": "fixed", "fixedColor": c}) for name, c in _COLORS.items()]
    panel = core.TimeSeries(
        title=title,
        description=description,
        unit=unit,
        valueMin=0,
        showPoints="never",
        tooltipMode="multi",
        tooltipSort="desc",
        fillOpacity=70 if causes else 5,
        lineWidth=0 if causes else 1,
        stacking={"mode": "normal" if causes else "none", "group": "A"},
        overrides=colors if causes else [],
        targets=[core.Target(expr=query, legendFormat=legend) for legend, query in lines.items()],
        extraJson={"options": {"legend": {"showLegend": True}}},
    )
    return Panel(_model(panel), width, 8)


def stat(title: str, description: str, unit: str, query: str, *, empty: str = "-") -> Panel:
    panel = core.Stat(
        title=title,
        description=description,
        format=unit,
        noValue=empty,
        reduceCalc="lastNotNull",
        colorMode="none",
        graphMode="none",
        targets=[core.Target(expr=query, instant=True)],
    )
    return Panel(_model(panel), 4, 4)


def table(
    title: str,
    description: str,
    labels: Sequence[str],
    columns: Sequence[Column],
    *,
    width: int = 12,
    empty: str = "-",
) -> Panel:
    """One row for each set of `labels`, sorted by the first column. A column with no title only adds rows."""
    # Grafana names the values after their query only where several queries answer.
    fields = {f"Value #{letter}": column for letter, column in zip(ascii_uppercase, columns, strict=False)}
    shown = {field: column for field, column in {"Value": columns[0], **fields}.items() if column.title}
    order = [*labels, *shown]
    panel = core.Table(
        title=title,
        description=description,
        targets=[core.Target(expr=column.query, instant=True, format="table") for column in columns],
        transformations=[
            {"id": "merge", "options": {}},
            {"id": "filterFieldsByName", "options": {"include": {"names": order}}},
            {
                "id": "organize",
                "options": {
                    "indexByName": {name: index for index, name in enumerate(order)},
                    "renameByName": {field: column.title for field, column in shown.items()},
                },
            },
        ],
        overrides=[
            *(_override(column.title, unit=column.unit) for column in columns if column.title),
            *(_override(label, links=[link]) for label, link in _links(labels).items()),
        ],
    )
    model = _model(panel)
    model["fieldConfig"]["defaults"] = {
        "noValue": empty,
        "custom": {"align": "auto", "cellOptions": {"type": "auto"}, "filterable": True, "inspect": False},
    }
    model["options"]["sortBy"] = [{"displayName": c.title, "desc": True} for c in list(shown.values())[:1]]
    return Panel(model, width, 9)


def _links(labels: Sequence[str]) -> dict[str, Json]:
    def link(board: str, *names: str) -> Json:
        variables = "".join(f"&var-{name}=${{__data.fields.{name}:percentencode}}" for name in names)
        url = f"/d/stepwatch-{board}?${{__url_time_range}}&${{datasource:queryparam}}{variables}"
        return {"title": f"Open the {board} dashboard", "url": url}

    links = {
        "owner": link("fleet", "owner"),
        "workload": link("workload", *(name for name in ("owner", "workload") if name in labels)),
        "instance": link("node", "instance"),
    }
    return {label: links[label] for label in labels if label in links}


def _override(name: str, **properties: object) -> Json:
    return {
        "matcher": {"id": "byName", "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }


def _model(panel: Any) -> Json:
    panel.dataSource = DATA_SOURCE
    built = to_json(panel)
    model = {key: built[key] for key in _PANEL_KEYS}
    del model["fieldConfig"]["defaults"]["thresholds"]
    model["targets"] = [
        {key: target[key] for key in _TARGET_KEYS}
        | {"refId": letter, "range": not target["instant"], "datasource": DATA_SOURCE}
        for letter, target in zip(ascii_uppercase, built["targets"], strict=False)
    ]
    return model
