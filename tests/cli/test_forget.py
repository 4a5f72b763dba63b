"""Cards that are lost or missing, as the running daemon and its command treat them."""

from tests.daemon.devices.bus import plug
from tests.support.hardware.nvml_double import NvmlDouble, h100


def devices(daemon):
    return {sample.labels["uuid"]: sample.value for sample in daemon.samples("stepwatch_device_up")}


def test_a_card_that_went_while_the_daemon_was_down_is_lost_until_it_is_forgotten(node):
    double = NvmlDouble(node.folder, [h100(uuid="GPU-a"), h100(uuid="GPU-b")])
    node.serve(env=double.env).kill()
    double.unlist(1)
    for slot in (1, 2, 3):
        plug(node.folder, slot)
    daemon = node.serve(env=double.env)
    assert devices(daemon) == {"GPU-a": 1, "GPU-b": 0}
    assert daemon.value("stepwatch_source_unlisted_devices", source="nvml") == 1

    result = node.command("forget", "GPU-a", "GPU-b")
    assert (result.returncode, result.stdout, devices(daemon)) == (2, "Forgot GPU-b\n", {"GPU-a": 1})
    assert "GPU-a: the daemon has no such device that is down" in result.stderr
