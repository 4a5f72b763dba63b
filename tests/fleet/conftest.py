import pytest

from tests.support.cgroups import Cgroups


@pytest.fixture
def cgroups(node):
    made = Cgroups()
    yield made
    node.close()
    made.close()
