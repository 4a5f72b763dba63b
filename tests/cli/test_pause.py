"""Letting go of the driver."""

import pytest

from tests.daemon.devices.node import driver_processes
from tests.support.hardware.nvml_double import NvmlDouble, h100, h100_with_mig, mig_instance
from tests.support.waiting import wait_for


def devices(daemon):
    return {sample.labels["uuid"]: sample.value for sample in daemon.samples("stepwatch_device_up")}


def test_a_pause_frees_the_driver_and_the_new_layout_is_found_after_it(node):
    double = NvmlDouble(node.folder, [h100_with_mig([mig_instance(uuid="MIG-old")]), h100()])
    daemon = node.serve(env=double.env)

    assert node.command("pause", "1h").returncode == 0
    calls = double.calls()
    assert (calls[-1], driver_processes(daemon.pid), devices(daemon)) == ("nvmlShutdown", [], {})
    assert daemon.value("stepwatch_source_down_info", source="nvml", reason="paused") == 1
    wait_for(lambda: daemon.value("stepwatch_sample_age_seconds", source="nvml") > 1, "ten more intervals")
    assert (double.calls(), devices(daemon)) == (calls, {})

    double.set(0, instances=[mig_instance(uuid="MIG-new")])
    double.unlist(1)
    assert node.command("pause", "--resume").returncode == 0
    assert daemon.wait_for(lambda: devices(daemon)) == {double.uuid(0): 1, "MIG-new": 1, double.uuid(1): 0}

    assert daemon.ask({"type": "pause", "seconds": 0.2})["type"] == "paused"
    daemon.wait_for(lambda: double.starts() == 3 and devices(daemon), "the pause to end by itself")
    assert daemon.value("stepwatch_source_errors_total", source="nvml") == 0


def test_doctor_says_that_the_daemon_lacks_a_driver_which_works(node):
    double = NvmlDouble(node.folder, [h100()])
    daemon = node.serve(env=double.env)
    daemon.ask({"type": "pause", "seconds": 3600})
    daemon.wait_for(lambda: daemon.value("stepwatch_source_up", source="nvml") == 0, "the pause")

    output = node.command("doctor", "--python", "false", env=double.env).stdout
    assert "ok    GPU 0" in output
    assert "note  In the daemon, nvml is down: paused\n      Wait for the pause to end" in output


def test_a_machine_with_no_accelerator_has_nothing_to_pause(node):
    daemon = node.serve(env=NvmlDouble(node.folder, []).env)

    assert daemon.ask({"type": "pause", "seconds": 3600})["type"] == "paused"
    assert daemon.value("stepwatch_device_info", kind="cpu") == 1
    assert not daemon.samples("stepwatch_source_down_info")


@pytest.mark.parametrize("arguments", [["soon"], ["2d"], ["5m", "--resume"]])
def test_a_bad_duration_gets_one_line(node, arguments):
    result = node.command("pause", *arguments)

    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
