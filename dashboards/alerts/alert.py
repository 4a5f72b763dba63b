"""The shape that every alert has."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from stepwatch.dashboards.promql import expand, fill
from stepwatch.dashboards.settings import Settings

PERCENT = "{{ $value | humanizePercentage }}"
WORKLOAD = "Workload {{ $labels.workload }} of {{ $labels.owner }}"
HOLDER = "{{ with $labels.workload }}Workload {{ . }} of {{ else }}Owner {{ end }}{{ $labels.owner }}"
DEVICE = "{{ $labels.uuid }} on {{ $labels.instance }}"
WATCHED = "and on ($WORKLOAD) workload:stepwatch_watched:info"

_LINK_VARIABLES = {
    "fleet": ("owner",),
    "workload": ("owner", "workload"),
    "node": ("instance",),
    "health": ("instance",),
}


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"]
    dashboard: Literal["fleet", "workload", "node", "health"]
    summary: str
    description: str  # a Go template, in which `$setting` is filled in too
    query: str
    pending: str = ""  # the rule's `for`

    def rule(self, settings: Settings) -> dict[str, Any]:
        description = fill(" ".join(self.description.split()), settings)
        return {
            "alert": self.name,
            "expr": expand(self.query, settings),
            **({"for": fill(self.pending, settings)} if self.pending else {}),
            "labels": {"severity": self.severity, **settings.labels},
            "annotations": {
                "summary": self.summary,
                "description": _own_series(settings) * ("$own" in description) + description,
                "dashboard_url": self._dashboard_url(settings),
                "runbook_url": f"{settings.runbook_url}#{self.name.lower()}",
            },
        }

    def _dashboard_url(self, settings: Settings) -> str:
        variables = "".join(
            f"{{{{ with $labels.{name} }}}}&var-{name}={{{{ . | urlquery }}}}{{{{ end }}}}"
            for name in (*settings.keep_labels, *_LINK_VARIABLES[self.dashboard])
        )
        return f"{settings.grafana_url}/d/stepwatch-{self.dashboard}?from=now-3h&to=now{variables}"


def each(query: str, text: str, *, by: str = "") -> str:
    """A template that repeats `text` for each result of `query`, where `@` matches the alert's workload.

    Details come this way, and not as labels, because a label that changes makes a new alert.
    """
    call = f"printf {json.dumps(query.replace('@', '%[1]s'))} $own | query"
    return f"{{{{ range {call}{f' | sortByLabel {json.dumps(by)}' if by else ''} }}}}{text}{{{{ end }}}}"


def _own_series(settings: Settings) -> str:
    names = (*settings.keep_labels, "owner", "workload")
    matchers = ",".join(f"{name}=%q" for name in names)
    return f'{{{{ $own := printf "{matchers}" {" ".join(f"$labels.{name}" for name in names)} }}}}'
