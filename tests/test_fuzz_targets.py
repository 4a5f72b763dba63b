"""CI does not fuzz, so this keeps the targets in step with the code."""

import pytest

from fuzz.targets import check_seeds, load_all


def check(name):
    assert check_seeds(name) > 0


@pytest.mark.parametrize("name", load_all())
def test_a_target_passes_its_own_seeds(node, name):
    # A target may change the limits of its process.
    node.run(check, name, agent=False, modules=(__name__,), env={"TMPDIR": node.folder}).finish()
