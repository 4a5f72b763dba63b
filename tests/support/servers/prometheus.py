"""A real Prometheus on loopback."""

import json
import socket
import subprocess
import urllib.parse

from prometheus_client import generate_latest

from stepwatch.exporters.prometheus import registry_of
from tests.support.processes import http_get
from tests.support.tools import require_tool


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def check_metrics(text):
    """What `promtool check metrics` complains of; nothing, if it is content."""
    result = subprocess.run(
        [require_tool("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    return result.stdout + result.stderr + ("" if result.returncode == 0 else f"status {result.returncode}")


class Prometheus:
    """Scrapes the daemons twice a second. `config` adds or replaces top-level keys of its configuration."""

    def __init__(self, node, daemons, *, flags=(), labels=None, honor_labels=False, **config):
        address = free_address()
        targets = [daemon.url.removeprefix("http://") for daemon in daemons]
        scrape = {
            "job_name": "stepwatch",
            "honor_labels": honor_labels,
            "static_configs": [{"targets": targets, "labels": labels or {}}],
        }
        timing = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        folder = node.folder / f"prometheus-{address.partition(':')[2]}"
        folder.mkdir()
        (folder / "config.yml").write_text(
            json.dumps({"global": timing, "scrape_configs": [scrape], **config})
        )
        self._start(node, address, folder / "config.yml", folder / "data", flags)

    def _start(self, node, address, config, data, flags):
        self.url = f"http://{address}"
        self.process = node.start(
            [
                require_tool("prometheus"),
                f"--config.file={config}",
                f"--storage.tsdb.path={data}",
                f"--web.listen-address={address}",
                *flags,
            ]
        )
        self.process.wait_for_output("Server is ready")

    def api(self, path, **parameters):
        return json.loads(http_get(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"))["data"]

    def query(self, expression):
        """Each series' labels and value."""
        return [
            (row["metric"], float(row["value"][1])) for row in self.api("query", query=expression)["result"]
        ]

    def alert(self, name, part="annotations"):
        """The annotations or labels of the first alert of that name; nothing, if there is none."""
        found = (each for each in self.api("alerts")["alerts"] if each["labels"]["alertname"] == name)
        return next((each[part] for each in found), {})

    def wait_for(self, expression):
        return self.process.wait_for(lambda: self.query(expression), expression)


def with_quick_rules(node, daemons):
    """With the generated rules, whose alerts on ranks come within seconds."""
    settings = 'interval = "500ms"\nstraggler_for = "3s"\nstalled_for = "1s"\nkeep_firing_for = "0s"'
    node.command("generate", "--config", node.script(settings, "rules.toml"), "--out", "out")
    return Prometheus(node, daemons, rule_files=[str(node.folder / "out" / "rules.yml")])


def render(snapshot):
    return generate_latest(registry_of(lambda: snapshot))
