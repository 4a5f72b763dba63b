"""Headless Chromium, and a record of what each page in it logged and asked for."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.support.tools import require_tool

PATIENCE_MS = 90_000
# Chromium otherwise calls home by itself.
_OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextlib.contextmanager
def chromium():
    executable = require_tool("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=executable, args=_OFFLINE)) as browser,
    ):
        yield browser


class Tab:
    def __init__(self, browser, **options):
        self.context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}, **options})
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = self.context.new_page()
        self.complaints, self.requests, self.body = [], [], None
        self.page.on("console", self._note)
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def _note(self, message):
        if message.type == "error":
            self.complaints.append(message.text)

    def show(self, body):
        """At an address that the browser answers itself, with `self.body`, since pages fetch it again."""
        if self.body is None:  # only once, since a fetch between two routes would leave the browser
            self.page.route(
                "**/*", lambda route: route.fulfill(body=self.body, content_type="text/html; charset=utf-8")
            )
        self.body = body
        self.page.goto("http://127.0.0.1/")

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def column(self, title, number):
        return self.card(title).locator(f"tbody td:nth-child({number})").all_inner_texts()

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def close(self):
        self.context.close()
