"""Draws every dashboard with Grafana's own packages, checks what they show, and writes pictures.

python -m tests.dashboards.drawing [--out build/dashboards]
"""

import argparse
import itertools
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from stepwatch.dashboards.generate import generate
from stepwatch.dashboards.settings import Settings
from tests.dashboards.alertmanager import serving
from tests.dashboards.backfill import BackfilledPrometheus
from tests.dashboards.drawing import checks, fleet
from tests.dashboards.drawing.server import handler
from tests.dashboards.promtool import input_series, recorded
from tests.support.processes import new_node
from tests.support.servers.browser import Tab, chromium
from tests.support.tools import ROOT

SETTINGS = Settings(prices={"h100": 3.0}, currency="EUR", archive_url=checks.ARCHIVE)
PACKAGES = ROOT / ".tools" / "grafana"
WIDTH, ROW_HEIGHT = 1680, 38


def bundle():
    PACKAGES.mkdir(parents=True, exist_ok=True)
    for path in Path(__file__).parent.glob("*.*js*"):
        shutil.copy(path, PACKAGES)
    install = ["npm", "install", "--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund"]
    for command in (install, ["node", "bundle.mjs"]):
        subprocess.run(command, cwd=PACKAGES, check=True)
    return PACKAGES / "bundle"


def write_history(path, start):
    """promtool runs the real rules on a clock that starts at 0, so all moments are moved to `start`."""
    series = input_series(fleet.phases(), {})
    scraped = (
        (minute, *re.fullmatch(r"(\w+)\{(.*)\}", each["series"]).groups(), float(value))
        for each in series
        for minute, value in enumerate(each["values"].split())
        if value not in ("stale", "_")
    )
    with path.open("w") as file:
        for minute, name, labels, value in itertools.chain(
            scraped, recorded(series, fleet.MINUTES, SETTINGS)
        ):
            file.write(f"{name}{{{labels}}} {value + start * ('timestamp' in name)} {start + 60 * minute}\n")
        file.write("# EOF\n")
    return path


class Viewer:
    def __init__(self, browser, url, files, out, start):
        self._tab, self._url, self._files, self._out = Tab(browser), url, files, out
        self.complaints = self._tab.complaints
        self.span = f"from={1000 * start}&to={1000 * (start + 60 * (fleet.MINUTES - 1))}"

    def open(self, link, picture=None, rows=None):
        """What each panel shows, by its title. The picture has the first `rows` of the grid, or all."""
        page, uid = self._tab.page, re.match(r"/d/([\w-]+)", link)[1]
        panels = json.loads(self._files[f"dashboards/{uid}.json"])["panels"]
        bottom = max(panel["gridPos"]["y"] + panel["gridPos"]["h"] for panel in panels)
        page.set_viewport_size({"width": WIDTH, "height": 70 + ROW_HEIGHT * bottom})
        page.goto(self._url + link)
        count = sum(panel["type"] != "row" for panel in panels)
        page.wait_for_function(f"Object.keys(window.shown ?? {{}}).length == {count}")
        page.wait_for_load_state("networkidle")
        if picture:
            part = {"x": 0, "y": 0, "width": WIDTH, "height": 52 + ROW_HEIGHT * (rows or bottom)}
            page.screenshot(path=self._out / f"{picture}.png", clip=part)
        return page.evaluate("window.shown")

    def board_links(self):
        return self._tab.page.evaluate("boardLinks()")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "dashboards")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    folder, files, errors = bundle(), generate(SETTINGS), []
    start = (int(time.time()) // 60 - fleet.MINUTES) * 60
    with new_node() as node, chromium() as browser:
        history = write_history(node.folder / "history.txt", start)
        # A backfill has no marks of staleness, so a series must end with its last sample.
        prometheus = BackfilledPrometheus(node, [history], flags=["--query.lookback-delta=59s"])
        with serving(handler(folder, files, prometheus, errors)) as url:
            viewer = Viewer(browser, url, files, out, start)
            faults = [*checks.faults(viewer), *errors, *viewer.complaints]
    print(*faults, f"{len(faults)} fault(s). The pictures are in {out}.", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
