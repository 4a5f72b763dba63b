"""What keeps the daemon small and its scrapes cheap."""

import subprocess
import sys

import psutil
import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from stepwatch.cli import serve
from stepwatch.cli.serve_start import plain_options
from stepwatch.exporters.exposition import render
from stepwatch.model import Health, Snapshot
from stepwatch.readings import Device
from tests.support.nvml_double import NvmlDouble, h100
from tests.support.tools import ROOT

UNWANTED = (
    "typer",
    "ssl",
    "_hashlib",
    "multiprocessing",
    "importlib.metadata",
    "http.server",
    "jinja2",
    "h2",
)


def python(source, folder=ROOT):
    return subprocess.run([sys.executable, "-c", source], cwd=folder, capture_output=True, text=True)


def test_a_daemon_at_rest_has_loaded_no_library_that_it_does_not_use(node):
    (node.folder / "sitecustomize.py").write_text(
        "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    )
    daemon = node.serve(env=NvmlDouble(node.folder, [h100()]).env | {"PYTHONPATH": node.folder})
    assert daemon.value("stepwatch_device_up") == 1
    (child,) = psutil.Process(daemon.pid).children()
    assert "-S" in child.cmdline()
    loaded = daemon.stop().splitlines()[-1].split()
    assert "prometheus_client" in loaded
    assert [name for name in UNWANTED if name in loaded] == []


@pytest.mark.parametrize(
    ("library", "whole"), [("class Mine(heavy.Base): ...", False), ("heavy.Base()", True)]
)
def test_a_library_that_needs_what_was_left_out_gets_it(tmp_path, library, whole):
    (tmp_path / "heavy.py").write_text("class Base: ...")
    (tmp_path / "library.py").write_text(f"import heavy\n{library}")
    result = python(
        "from stepwatch.daemon.lean_imports import import_without; import_without('library', 'heavy')\n"
        "import library, heavy; heavy.Base(); print(library.heavy is heavy)",
        tmp_path,
    )
    assert result.stdout == f"{whole}\n", result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--listen :1 --config=a=b.toml --top-kernels 1 --top-kernels=2",
        "--hide-lines --no-timers-only --dcgm-metrics --no-dcgm-metrics",
        "--state-dir --help",
    ],
)
def test_a_plain_command_line_reads_as_it_does_with_typer(line, monkeypatch):
    app, read = typer.Typer(), {}
    app.command(context_settings=serve.CONTEXT)(serve.command)
    monkeypatch.setattr(serve, "start", read.update)
    assert CliRunner().invoke(app, line.split()).exit_code == 0
    given = {name: value for name, value in read.items() if value is not None}
    assert plain_options(line.split()) == given | (
        {"config": str(given["config"])} if "config" in given else {}
    )


@pytest.mark.parametrize("line", ["--help", "--listen", "--listn :1", "--hide-lines=1", "--no-listen", "now"])
def test_any_other_is_left_to_typer(line):
    assert plain_options(line.split()) is None


def test_each_scrape_has_its_own_series_and_values_whatever_the_labels_hold():
    def watts(**by_uuid):
        devices = tuple(Device(uuid, "gpu", "", "", 0, power_watts=each) for uuid, each in by_uuid.items())
        health = Health(version="1", started_at=0, overhead_budget=0)
        families = text_string_to_metric_families(
            render(Snapshot(taken_at=0, health=health, devices=devices)).decode()
        )
        power = (family for family in families if family.name == "stepwatch_device_power_watts")
        return {sample.labels["uuid"]: sample.value for family in power for sample in family.samples}

    odd = '100% "%s" \\ 0\n# 1'
    for readings in ({"a": 1, odd: 2}, {"a": 3, odd: 4e9}, {odd: 5, "b": 6}, {}, {"a": 7}):
        assert watts(**readings) == readings
