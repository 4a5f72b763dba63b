"""Detaching CUPTI and making way for its other users, with C doubles in place of NVIDIA's library."""

import textwrap

import pytest

from tests.support.scripts import passes
from tests.support.tools import build_library

DOUBLE = "int attached = 1; void cuptiActivityFlushAll() {} int cuptiFinalize() { return attached = 0; }"
WITH_DOUBLES = """
import ctypes
from stepwatch.agent import cupti
copies = [ctypes.CDLL(f"./libcupti.so.{release}") for release in (98, 99, 11)]
# A CUDA build of torch has loaded a real one, which crashes if it is called with no driver.
doubles = [found for found in cupti._loaded_copies() if hasattr(found, "attached")]
cupti._loaded_copies = lambda: doubles
sys.path.insert(0, "gpu_only")

def open_window_as_on_a_gpu():
    open_window(units=100, seconds=60)
    torch.cuda.is_initialized = lambda: True
    windows._profiler.synchronize = int
"""


def empty_package(node, name):
    """Stands in for one that needs a GPU."""
    package = node.folder / "gpu_only" / name.replace(".", "/")
    package.mkdir(parents=True)
    (package / "__init__.py").touch()


def passes_with_doubles(node, source, **environment):
    for release in (98, 99, 11):  # none that a torch under test could have loaded
        name = f"libcupti.so.{release}"
        build_library(node.folder / name, DOUBLE, f"-Wl,-soname,{name}")
    passes(node, WITH_DOUBLES + textwrap.dedent(source), **environment)


def test_every_loaded_copy_is_detached(node):
    passes_with_doubles(
        node,
        """
        open_window_as_on_a_gpu()
        windows.close()
        assert [ctypes.c_int.in_dll(copy, "attached").value for copy in copies] == [0, 0, 0]
        assert windows.obstacle() is None
        """,
    )


def test_a_detach_counts_as_failed_only_once_it_has(node):
    passes(
        node,
        """
        from types import SimpleNamespace
        from stepwatch.agent import cupti
        ask()
        result()
        meanwhile = []
        torch.cuda.is_initialized = lambda: True
        for status, obstacle in ((0, None), (1, "detach_failed")):
            def finalize():
                meanwhile.append(windows.obstacle())
                return status
            cupti._copies = [SimpleNamespace(cuptiActivityFlushAll=int, cuptiFinalize=finalize)]
            windows._profiler._detach()
            assert windows.obstacle() == obstacle
        assert meanwhile == [None, None]
        """,
    )


@pytest.mark.parametrize("module", ["cupti", "triton.profiler"])
def test_windows_end_when_the_job_imports_another_user(node, module):
    empty_package(node, module)
    passes(
        node,
        f"""
        sys.path.append("gpu_only")
        open_window(units=100, seconds=60)
        import {module}
        assert not torch.autograd._profiler_enabled()
        assert result()[0]["outcome"] == "aborted"
        ask()
        message = result()[0]
        assert (message["outcome"], message["detail"]) == ("skipped", "other_tool")
        """,
    )


def test_proton_is_given_torchs_copy_for_as_long_as_the_job_lives(node):
    empty_package(node, "triton.profiler")
    (temporary := node.folder / "temporary").mkdir()
    passes_with_doubles(
        node,
        """
        torch.version.cuda = "99.0"
        open_window_as_on_a_gpu()
        import triton.profiler
        if os.fork() == 0:
            sys.exit()
        os.wait()
        folder = os.environ["TRITON_CUPTI_LIB_PATH"]
        assert os.path.samefile(f"{folder}/libcupti.so", "libcupti.so.99")
        assert os.path.samefile(f"{folder}/..", "temporary")
        """,
        TMPDIR=temporary,
    )
    assert list(temporary.glob("stepwatch-*")) == []


@pytest.mark.parametrize(("cuda", "before"), [("99.0", "pass"), ("11.8", "open_window_as_on_a_gpu()")])
def test_proton_keeps_its_own_copy_where_that_can_attach(node, cuda, before):
    empty_package(node, "triton.profiler")
    passes_with_doubles(
        node,
        f"""
        torch.version.cuda = "{cuda}"
        {before}
        import triton.profiler
        assert "TRITON_CUPTI_LIB_PATH" not in os.environ
        """,
    )
