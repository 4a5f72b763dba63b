import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from stepwatch import protocol
from stepwatch.exporters.reference import reference
from tests.support.agents import connect, hello, report, step_until
from tests.support.clock import SkewedClock
from tests.support.hardware.nvml_double import NvmlDouble, h100, h100_with_mig, mig_instance
from tests.support.processes import http_get
from tests.support.servers.prometheus import check_metrics
from tests.support.tools import ROOT

GOLDEN = Path(__file__).with_name("golden.prom")
# Their values depend on the machine or on the moment.
VOLATILE = re.compile(
    r"^(stepwatch_(host|daemon|workload_(cpu|host)|\w*(timestamp|age)_seconds"
    r"|(state|lost|useful|unexplained|wall|wall_step)_seconds)\w*(\{.*\})?) \S+$",
    re.MULTILINE,
)


def test_golden_scrape(node):
    """`UPDATE_GOLDEN=1` rewrites the file."""
    cards = [h100(utilization=0.5, sm_active=0.4), h100_with_mig([mig_instance(), mig_instance()])]
    double = NvmlDouble(node.folder, cards)
    daemon = node.serve(env=double.env, verdict_span="15m")
    double.xid(0, 31, 31, 79)
    reports = (
        report(steps, double.uuid(0), sections={"forward": [0.03 * steps, steps]}) for steps in range(2, 5000)
    )

    def has_every_series():
        wanted = (
            daemon.value("stepwatch_lost_seconds_total"),
            daemon.value("stepwatch_device_xid_errors_total", code="79"),
        )
        return (
            all(wanted)
            and daemon.value("stepwatch_workload_cpu_seconds_total")
            and daemon.value("stepwatch_useful_ratio")
        )

    with connect(daemon, hello("train")) as connection:
        step_until(daemon, connection, reports, has_every_series)
        protocol.send(connection, report(5000, double.uuid(0), sections={"forward": [150, 5000]}))
        daemon.wait_for(lambda: daemon.value("stepwatch_steps_total") == 5000)
        text = re.sub(r'\b(run|job_id)="\w+"', r'\1="ID"', daemon.scrape())

    assert check_metrics(text) == ""
    owner = daemon.workload()["owner"]
    stable = VOLATILE.sub(r"\1 *", text).replace(f'owner="{owner}"', 'owner="USER"')
    stable = re.sub(r"(?<= )[\d.e+-]+$", lambda number: f"{float(number[0]):.6g}", stable, flags=re.MULTILINE)
    # Not every machine has disk counters, and how long a workload was `starting` is chance.
    stable = re.sub(r".*(host_disk|state_seconds_total\{.*state=\"(starting|working)).*\n", "", stable)
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(stable)
    assert stable == GOLDEN.read_text()


def test_the_metrics_reference_is_current():
    assert (ROOT / "docs" / "metrics.md").read_text() == reference(), "run `make docs`"


def test_with_no_accelerator_the_cpu_is_the_device(node):
    daemon = node.serve(env=NvmlDouble(node.folder, []).env)
    (device,) = daemon.samples("stepwatch_device_info")
    assert device.labels["kind"] == "cpu"
    assert not re.search("stepwatch_device_(sm_|tensor|power)", daemon.scrape())
    assert http_get(f"{daemon.url}/healthz") == b"ok\n"


def test_sighup_reloads_and_a_bad_file_changes_nothing(node):
    config = node.folder / "stepwatch.toml"
    config.write_text("overhead_budget = 0.01")
    daemon = node.serve(f"--config={config}", overhead_budget=None)

    config.write_text('overhead_budget = "2%"\ntoken_file = "token"')
    daemon.popen.send_signal(signal.SIGHUP)
    daemon.wait_for_output("token_file needs a restart\n.*reloaded: overhead_budget changed")
    daemon.wait_for(lambda: daemon.value("stepwatch_overhead_budget_ratio") == 0.02)

    config.write_text("overhead_budgt = 1")
    daemon.popen.send_signal(signal.SIGHUP)
    daemon.wait_for_output("not reloaded.*the nearest is overhead_budget")
    assert daemon.value("stepwatch_overhead_budget_ratio") == 0.02


def test_a_hung_driver_is_logged_once_and_stops_neither_scrapes_nor_sigterm(node):
    double = NvmlDouble(node.folder, [h100()])
    daemon = node.serve(env=double.env)
    children = psutil.Process(daemon.pid).children()
    double.block()
    daemon.wait_for(lambda: daemon.value("stepwatch_source_up", source="nvml") == 0, "the source to go down")
    assert daemon.value("stepwatch_device_up") == 0
    assert daemon.value("stepwatch_device_utilization_ratio") is None
    assert daemon.value("stepwatch_sample_age_seconds", source="nvml") > 1

    output = daemon.stop()
    assert output.count("source nvml is down") == 1
    assert output.endswith("stopped\n")
    assert not node.socket.exists()
    assert children and not any(child.is_running() for child in children)


@pytest.mark.parametrize("jump", [-86400, 10 * 365 * 86400])
def test_sampling_goes_on_after_the_clock_jumps(node, jump):
    clock, double = SkewedClock(node.folder, 0), NvmlDouble(node.folder, [h100()])
    daemon = node.serve(env=clock.env | double.env)
    clock.set(jump)
    for watts in (300, 400):
        double.set(0, power_watts=watts)
        daemon.wait_for(lambda watts=watts: daemon.value("stepwatch_device_power_watts") == watts)


def test_a_second_daemon_takes_nothing_from_the_first(node):
    daemon = node.serve()
    own = {"socket": node.folder / "2.sock", "state-dir": node.folder / "2", "listen": "127.0.0.1:0"}
    taken = {"socket": node.socket, "state-dir": node.state_dir, "listen": daemon.url.removeprefix("http://")}
    for name, words in (("socket", "another daemon"), ("state-dir", "another daemon"), ("listen", "in use")):
        options = own | {name: taken[name]}
        result = node.command("serve", *(f"--{key}={value}" for key, value in options.items()))
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert words in result.stderr
    assert daemon.status()["schema"] == 1


@pytest.mark.parametrize("command", ["status", "profile"])
def test_commands_say_when_there_is_no_daemon(node, command):
    result = node.command(command)
    assert result.returncode == 1
    assert (
        result.stderr == f"stepwatch: no daemon answers at {node.socket}; start one with `stepwatch serve`\n"
    )


def test_doctor_names_what_is_unsupported_and_what_to_do(node):
    double = NvmlDouble(node.folder, [h100(model="NVIDIA A100", gpm=False)])
    result = node.command("doctor", env=double.env)
    assert result.returncode == 0
    assert re.search("A100.*\n.*cannot report.*sm_active.*\n.*need Hopper", result.stdout)
    assert re.search("torch 2.*timers and windows", result.stdout)

    double.fail_init(18, times=100)  # the library and the kernel module differ
    result = node.command("doctor", "--python", "false", env=double.env)
    assert result.returncode == 1
    assert re.search("fail  nvml is down: version_mismatch\n +\\w", result.stdout)
