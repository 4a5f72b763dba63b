"""A real Prometheus that starts with a past."""

import subprocess

from tests.support.servers.prometheus import Prometheus, free_address
from tests.support.tools import require_tool


class BackfilledPrometheus(Prometheus):
    """`histories` are files in OpenMetrics text. It scrapes nothing unless `config` says so."""

    def __init__(self, node, histories, config="{}", flags=()):
        data = node.folder / "blocks"
        for history in histories:
            command = [require_tool("promtool"), "tsdb", "create-blocks-from", "openmetrics"]
            subprocess.run(
                [*command, "--max-block-duration=18h", history, data], check=True, capture_output=True
            )
        self._start(node, free_address(), node.script(config, "prometheus.yml"), data, flags)
