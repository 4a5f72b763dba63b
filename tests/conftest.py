import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.processes import new_node  # noqa: E402


@pytest.fixture
def node():
    with new_node() as node:
        yield node
