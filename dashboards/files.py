"""The text of every generated file."""

import json

import yaml

from stepwatch.dashboards import fleet_board, health_board, node_board, workload_board
from stepwatch.dashboards.rules import rule_groups
from stepwatch.dashboards.settings import Settings

BOARDS = (fleet_board.BOARD, workload_board.BOARD, node_board.BOARD, health_board.BOARD)
_HEADER = "# Written by `stepwatch generate`. Change its settings, not this file.\n"


def generate(settings: Settings) -> dict[str, str]:
    """By path, relative to the output folder."""
    rules = yaml.dump({"groups": rule_groups(settings)}, Dumper=_Dumper, sort_keys=False, width=1 << 20)
    boards = {
        f"dashboards/stepwatch-{board.name}.json": json.dumps(board.model(settings), indent=2) + "\n"
        for board in BOARDS
    }
    return {"rules.yml": _HEADER + rules, **boards}


class _Dumper(yaml.SafeDumper):
    """Keeps the lines of a long query."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
