"""From a job on an NPU to its verdict, through the real agent, daemon and analyser."""

import json
import socket
import sys

import psutil
import pytest

from stepwatch import protocol
from tests.agent.ascend.jobs import start_job
from tests.support.agents import receive
from tests.support.hardware.ascend_double import AscendDouble
from tests.support.processes import STEPWATCH, line_of


@pytest.fixture
def double(node):
    double = AscendDouble(node.folder, chips=2)
    yield double
    assert double.lines("misuse") == []


def assert_blames_the_host_line(node, analysis):
    assert (analysis["format"], analysis["cause"]) == ("ascend", "host_code")
    assert analysis["findings"][0]["where"] == line_of(node.folder / "train.py", "host line")
    assert [(use["name"], use["bound"]) for use in analysis["pipes"]] == [("MatMulV3", "cube")]
    assert analysis["kernel_count"] == 12 * analysis["steps"]


def test_a_program_without_torch_gets_a_verdict_from_a_parser_of_low_priority(node, double):
    daemon = node.serve(env=double.env, window_interval="1h")
    job = start_job(node, daemon, double, [1])

    assert_blames_the_host_line(node, node.json("profile", "--steps", "3"))
    assert double.lines("calls")[1].endswith("devices=2")
    assert {(nice, disabled) for _, nice, disabled in double.parsers()} == {(19, "1")}
    job.wait_for(lambda: not double.captures(), "the raw data to go")
    assert job.output == ""


def test_torch_npu_gives_a_verdict_and_yields_to_the_jobs_own_profiler(node, double):
    daemon = node.serve(env=double.env, window_interval="1h")
    job = start_job(node, daemon, double, [1], torch=True, STEPWATCH_ASCEND_LEVEL="2")

    assert_blames_the_host_line(node, node.json("profile", "--steps", "3"))
    assert daemon.workload()["allocator"]["peak_bytes"] == 2048
    assert job.output == ""

    (node.folder / "own-profile").touch()
    node.start([*STEPWATCH, "profile", "--steps", "50"])
    job.wait_for_output(r"own profile: \['host_\w+_ascend_pt'\]")
    job.wait_for(lambda: daemon.workload()["windows"][-1]["detail"] == "user_profiler", "our window to yield")
    assert double.captures() == []


def test_a_repeated_device_id_is_refused_once_and_the_job_goes_on(node, double):
    daemon = node.serve(env=double.env | {"STEPWATCH_ASCEND_DEVICES": "0"})
    job = start_job(node, daemon, double, [0], STEPWATCH_ASCEND_API="ge", STEPWATCH_ASCEND_DEVICES="0,0")

    job.wait_for(lambda: daemon.workload()["windows_off"] == "ascend_settings")
    assert job.output == "stepwatch: no window will open: STEPWATCH_ASCEND_DEVICES has device 0 twice\n"
    assert double.lines("calls") == []


def test_the_daemon_hears_of_a_window_without_waiting_for_the_next_report(node, double):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(node.socket))
        listener.listen()
        listener.settimeout(90)
        # The parser never ends, so no result comes to bring the news of the closing.
        (double.folder / "hang.msprof").touch()
        (node.folder / "hold").touch()
        job = node.start([sys.executable, node.job("on_npu")], double.job_env())
        with listener.accept()[0] as agent:
            agent.settimeout(50)
            protocol.send(agent, {"type": "settings", "report_seconds": 60})
            receive(agent, "report")
            protocol.send(agent, {"type": "open_window", "gap_seconds": 0})
            while not receive(agent, "report")["window_open"]:
                pass
            (node.folder / "hold").unlink()
            while receive(agent, "report")["window_open"]:
                pass
    ((parser, _, _),) = job.wait_for(double.parsers, "the parser")
    job.popen.terminate()
    job.finish()
    assert (psutil.pid_exists(parser), double.captures()) == (False, [])


def ascend_checks(node, env):
    result = node.command("doctor", "--json", env=env)
    checks = json.loads(result.stdout)["checks"]
    return result.returncode, {check["found"]: check["level"] for check in checks}


def test_doctor_tries_every_path_and_names_what_is_wrong(node, double):
    double.set(1, health=3, error0=0x80E01801)
    status, checks = ascend_checks(node, double.job_env(torch_npu=True, STEPWATCH_ASCEND_DATA="acl_api"))

    expected = {
        f"NPU 0, 910B3-Ascend-V1, {double.uuid()}, driver 25.2.0": "ok",
        "DCMI: utilisation of 2 and processes of 2 of 2 NPUs": "ok",
        "NPU 1 has a critical alarm; error codes: 80E01801": "fail",
        "torch_npu windows: 50 kernels recorded and analysed, with pipe ratios": "ok",
        "ACL windows: the profiler starts and stops": "ok",
    }
    assert (status, {found: checks.get(found) for found in expected}) == (1, expected), checks
    assert any(
        found.startswith("Graph Engine windows: STEPWATCH_ASCEND_DATA has 'acl_api'") for found in checks
    )
