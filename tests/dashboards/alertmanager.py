"""A real Alertmanager with the example's configuration, and the webhook that it notifies."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.support.processes import http_get
from tests.support.servers.prometheus import free_address
from tests.support.tools import ROOT, require_tool

EXAMPLES = ROOT / "examples" / "monitoring"


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Alertmanager:
    def __init__(self, node, webhook, received):
        self.received = received
        self.address = free_address()
        config = yaml.safe_load((EXAMPLES / "alertmanager.yml").read_text())
        config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
        for receiver in config["receivers"]:
            for hook in receiver.get("webhook_configs", ()):
                hook["url"] = webhook
        (node.folder / "alertmanager.yml").write_text(json.dumps(config))
        self.process = node.start(
            [
                require_tool("prometheus-alertmanager", "alertmanager"),
                f"--config.file={node.folder / 'alertmanager.yml'}",
                f"--storage.path={node.folder / 'alertmanager'}",
                f"--web.listen-address={self.address}",
                "--cluster.listen-address=",
            ]
        )
        self.process.wait_for_output("Listening on")

    def alerts(self):
        return json.loads(http_get(f"http://{self.address}/api/v2/alerts"))


@contextlib.contextmanager
def running_alertmanager(node):
    received = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with serving(Webhook) as url:
        yield Alertmanager(node, url, received)
