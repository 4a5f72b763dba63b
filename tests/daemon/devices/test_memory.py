"""Cards that are remembered across restarts, and cards that only the bus knows."""

import json

import pytest

from tests.daemon.devices.bus import ASCEND_910B, H100, KUNPENG_ZIP, NVSWITCH, plug
from tests.support.hardware.nvml_double import h100, h100_with_mig, mig_instance


def listed(node):
    return {device.uuid: device.up for device in node.sweep.devices}


def test_a_lost_card_and_its_faults_outlast_restarts_until_it_is_replaced(node):
    node = node(h100(uuid="GPU-a"), h100(uuid="GPU-b"), h100_with_mig([mig_instance()], uuid="GPU-c"))
    node.sample()
    node.double.xid(0, 48)
    node.double.xid(1, 79)
    node.double.unlist(1)
    node.sample()
    faults = [node.device(0).xids, node.device(1).xids]
    node.double.set(2, instances=None)

    for _ in range(2):
        node.restart()
        assert listed(node) == {"GPU-a": True, "GPU-b": False, "GPU-c": True}
        assert [node.device(0).xids, node.device(1).xids] == faults and faults[1][0].code == 79

    node.double.mend()
    node.double.set(1, uuid="GPU-d")
    node.restart()
    assert listed(node) == {"GPU-a": True, "GPU-c": True, "GPU-d": True}
    assert node.device(1).xids == ()


def test_only_a_card_that_is_down_can_be_forgotten_and_that_lasts(node):
    node = node(h100(uuid="GPU-a"), h100(uuid="GPU-b"), h100(uuid="GPU-c"))
    node.sample()
    node.double.unlist(1)
    node.double.unlist(2)
    node.sample()

    assert node.sampler.forget(["GPU-a", "GPU-b"]) == ["GPU-b"]
    node.restart()
    assert listed(node) == {"GPU-a": True, "GPU-c": False}
    assert node.sampler.forget(None) == ["GPU-c"]


def test_a_state_folder_from_another_machine_loses_no_card(node):
    node = node(h100(), h100())
    node.sample()
    node.double.unlist(1)
    node.double.set(0, uuid="GPU-e", pci_bus_id="00000000:9A:00.0")

    node.restart()
    assert listed(node) == {"GPU-e": True}


def test_a_node_that_has_lost_its_library_is_no_cpu_machine(node, without_real_driver):
    node = node(h100(uuid="GPU-a"))
    node.sample()
    node.double.library.unlink()

    node.restart()
    assert (listed(node), node.source.reason) == ({"GPU-a": False}, "library_missing")


def test_cards_on_the_bus_with_no_driver_are_reported_beside_the_cpu(node, tmp_path, without_real_driver):
    node = node()
    node.double.library.unlink()
    for slot, modalias in enumerate((H100, H100, NVSWITCH, ASCEND_910B, KUNPENG_ZIP)):
        plug(tmp_path, slot, modalias)
    node.sample()

    assert [device.kind for device in node.sweep.devices] == ["cpu"]
    assert [(each.name, each.reason, each.unlisted_devices) for each in node.sweep.sources] == [
        ("cpu", "", None),
        ("nvml", "library_missing", 2),
        ("dcmi", "no_library", 1),
    ]


def test_the_bus_counts_no_card_twice_and_none_that_a_virtual_machine_has(node, tmp_path):
    node = node(h100(uuid="GPU-a"), h100(uuid="GPU-b"), h100(uuid="GPU-c"))
    assert node.sample().sources[0].unlisted_devices == 0
    node.double.unlist(1)
    node.double.unlist(2)
    plug(tmp_path, 1, driver="nvidia")
    plug(tmp_path, 2, driver="nvidia")
    plug(tmp_path, 3, driver="vfio-pci")
    plug(tmp_path, 4, physfn="0000:01:00.0")
    plug(tmp_path, 5, driver="nvidia")  # it has never started

    node.until(lambda: node.source.unlisted_devices)
    assert (listed(node), node.source.unlisted_devices) == ({"GPU-a": True, "GPU-b": False}, 1)


@pytest.mark.parametrize("content", ['[{"uuid": "GPU-a"', "{}"])
def test_a_damaged_memory_is_set_aside_and_begun_again(node, tmp_path, caplog, content):
    (tmp_path / "devices-nvidia.json").write_text(content)
    node(h100(uuid="GPU-b")).sample()

    assert (tmp_path / "devices-nvidia.damaged").read_text() == content and "set aside" in caplog.text
    assert [card["uuid"] for card in json.loads((tmp_path / "devices-nvidia.json").read_text())] == ["GPU-b"]
