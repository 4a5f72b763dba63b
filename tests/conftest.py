import signal

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.cgroups import Cgroups  # noqa: E402
from tests.support.processes import new_node  # noqa: E402

# A shell ignores SIGINT in what it starts in the background, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def node():
    with new_node(forks_daemons=True) as node:
        yield node


@pytest.fixture
def cgroups(node):
    made = Cgroups()
    yield made
    node.close()
    made.close()


def pytest_collection_modifyitems(items):
    """A test that starts real programs is slow."""
    for item in items:
        if {"node", "daemon", "browser", "cluster", "run", "report"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
