"""CI does not fuzz, so this keeps the targets in step with the code."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from fuzz.targets import check_seeds, load_all


@pytest.mark.slow
@pytest.mark.parametrize("name", load_all())
def test_a_target_passes_its_own_seeds(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # A target may change the limits of its process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        assert process.submit(check_seeds, name).result() > 0
