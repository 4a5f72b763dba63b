"""Takes the manual's pictures: of a one-file report, or of a run in a state folder.

python -m scripts.screenshot STATE_DIR docs/images/run-page.png --run train
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from stepwatch.daemon.store.windows import Store
from stepwatch.exporters.pages.reports import run_report
from tests.support.servers.browser import Tab, chromium


def page_of(source: Path, run: str) -> str:
    if not source.is_dir():
        return source.read_text(encoding="utf-8")
    # Opening a store locks and migrates it, so a copy is opened.
    with tempfile.TemporaryDirectory() as folder:
        for file in source.glob("stepwatch.sqlite*"):
            shutil.copy(file, folder)
        with contextlib.closing(Store(Path(folder))) as store:
            report = store.runs.report(run)
    return run_report(report) if report else sys.exit(f"{source} has no such run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="an HTML file, or a state folder")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--run", default="", help="an id or a name; by default the latest")
    parser.add_argument(
        "--until", default=".run-chart, .timeline", help="the CSS selector of the last part shown"
    )
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--dark", action="store_true")
    options = parser.parse_args()
    text = page_of(options.source, options.run)
    with chromium() as browser:
        size = {"width": options.width, "height": 800}
        tab = Tab(browser, viewport=size, color_scheme="dark" if options.dark else "light")
        tab.show(text)
        tab.page.locator("output", has_text=" of ").first.wait_for()
        last = tab.page.locator(options.until).first.bounding_box()
        clip = {"x": 0, "y": 0, "width": options.width, "height": last["y"] + last["height"] + 12}
        tab.page.screenshot(path=options.picture, full_page=True, clip=clip)


if __name__ == "__main__":
    main()
