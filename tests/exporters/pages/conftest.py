import contextlib

import pytest

from tests.support.servers.browser import Tab, chromium


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """Fails the test if its pages log an error."""
    with contextlib.closing(Tab(browser)) as tab:
        yield tab
        assert tab.complaints == []
