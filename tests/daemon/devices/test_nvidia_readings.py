"""What a working driver's answers become."""

from collections import Counter

import pytest
from msgspec.structs import fields

from stepwatch.records.devices import Device, DeviceProcess
from tests.daemon.devices.node import readings
from tests.support.hardware.nvml_double import (
    FUNCTION_NOT_FOUND,
    GIB,
    NO_PERMISSION,
    UNKNOWN,
    Raw,
    h100,
    h100_with_mig,
    mig_instance,
)

REASONS = {"power_cap", "thermal", "hardware_slowdown", "power_brake", "application_clocks", "sync_boost"}


def test_the_first_sweep_of_an_h100_fills_every_field(node):
    node = node(h100())
    node.sample()

    card = node.device()
    empty = [field.name for field in fields(Device) if getattr(card, field.name) is None]
    of_instances = {"parent_uuid", "gpu_instance_id", "placement"}
    of_npus = {"vector_active", "memory_type", "voltage_volts", "health_level", "error_codes"}
    assert set(empty) == {"shared", "unattributed_processes"} | of_instances | of_npus
    planted = {name: value for name, value in h100().items() if name in readings(card)}
    assert readings(card) == planted | {
        "graphics_active": 0.9,
        "throttle_reasons": dict.fromkeys(REASONS, False),
        "processes": (DeviceProcess(4_200_000, 19 * GIB, 0.85),),
    }
    assert (card.kind, card.vendor, card.model) == ("gpu", "nvidia", "NVIDIA H100 80GB HBM3")
    assert (card.pci_bus_id, card.driver_version, card.unsupported) == ("00000000:01:00.0", "580.65.06", ())
    assert (node.source.name, node.source.up, node.source.errors) == ("nvml", True, 0)


def test_utilization_prefers_counters_then_the_buffers_mean_then_one_reading(node):
    bursty = {"utilization": 0.0, "utilization_samples": [1.0, 0.0, 0.0, 0.2]}
    node = node(
        h100(**bursty, graphics_active=0.27),
        h100(**bursty, gpm=False),
        h100(utilization=0.6, utilization_samples=None, gpm=False),
        h100(utilization=0.7, utilization_samples=[], gpm=False),
    )

    assert [card.utilization for card in node.sample().devices] == [0.27, 0.3, 0.6, 0.7]
    assert "tensor_active" in node.device(1).unsupported
    assert node.source.errors == 0


def test_counters_that_fail_for_a_while_are_replaced_by_the_buffer(node):
    node = node(h100(graphics_active=0.5))
    node.sample()

    node.double.fail("nvmlGpmSampleGet", UNKNOWN)
    node.until(lambda: node.device().sm_active is None)
    assert (node.device().utilization, node.device().unsupported) == (0.9, ())

    node.double.mend()
    node.until(lambda: node.device().sm_active == 0.8)
    assert node.device().utilization == 0.5


def test_counters_that_read_zero_under_load_are_not_believed(node):
    dead = {"graphics_active": 0.0, "sm_active": 0.0}
    node = node(h100(utilization=1.0, **dead), h100(utilization=0.0, **dead))

    assert [(card.utilization, card.sm_active) for card in node.sample().devices] == [(1.0, None), (0.0, 0.0)]


def test_each_throttle_bit_has_its_reason(node):
    bits = {1: [], 2: ["application_clocks"], 4: ["power_cap"], 8: ["hardware_slowdown"], 16: ["sync_boost"]}
    bits |= {32: ["thermal"], 64: ["thermal"], 128: ["power_brake"], 256: []}
    node = node(*(h100(throttle_reasons=Raw(bit)) for bit in bits))

    active = [[name for name, on in card.throttle_reasons.items() if on] for card in node.sample().devices]
    assert active == list(bits.values())


def test_an_older_driver_is_read_through_the_older_calls(node):
    node = node(h100(throttle_reasons=["power_cap"]))
    for call in ("nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetCurrentClocksEventReasons"):
        node.double.fail(call, FUNCTION_NOT_FOUND)
    node.sample()

    assert node.device().memory_used_bytes == 20 * GIB
    assert node.device().throttle_reasons["power_cap"]


def test_a_silent_process_is_idle_only_when_the_cards_work_is_accounted_for(node):
    node = node(
        h100(processes=[(10, GIB, 0.8), (11, GIB, None)]),
        h100(processes=[(12, GIB, None)], utilization=0.0),
        h100(processes=[(13, GIB, None)]),
    )

    found = {each.pid: each.utilization for card in node.sample().devices for each in card.processes}
    assert found == {10: 0.8, 11: 0.0, 12: 0.0, 13: None}


def test_a_pid_listed_twice_is_reported_once(node):
    node = node(h100(processes=[(1, GIB, None), (1, 2 * GIB, None)]))
    node.sample()

    assert node.device().processes == (DeviceProcess(1, 3 * GIB),)


def test_costly_calls_are_rare_and_slow_fields_still_follow(node):
    node = node(h100(), interval=1.0)
    for _ in range(60):
        node.sample()

    calls = Counter(node.double.calls())
    assert calls["nvmlDeviceGetPowerUsage"] == 60
    assert calls["nvmlDeviceGetTotalEnergyConsumption"] == 4
    assert calls["nvmlDeviceGetProcessUtilization"] == 2 * 6  # pynvml first asks for the size
    assert calls["nvmlDeviceGetRemappedRows"] == 2
    assert calls["nvmlDeviceGetMaxClockInfo"] == 1
    assert calls["nvmlDeviceGetSamples"] == 0
    assert calls["nvmlGpmSampleAlloc"] == 2
    assert node.source.errors == 0
    node.double.set(0, row_remap_failed=True)
    node.until(lambda: node.device().row_remap_failed)


def test_at_a_long_interval_every_field_is_read_each_time(node):
    node = node(h100(), interval=60.0)
    node.sample()
    node.double.set(0, ecc_uncorrected_errors=1, sm_clock_max_hertz=1500e6)
    node.sample()

    assert (node.device().ecc_uncorrected_errors, node.device().sm_clock_max_hertz) == (1, 1500e6)


def test_mig_instances_have_their_own_activity_and_the_card_keeps_what_is_shared(node):
    slices = [mig_instance(graphics_active=busy, processes=[(7, GIB, None)]) for busy in (0.1, 0.5, 0.9)]
    node = node(h100_with_mig(slices, power_watts=300), h100(power_watts=400))
    devices = node.sample().devices

    assert [each.kind for each in devices] == ["gpu", "mig", "mig", "mig", "gpu"]
    assert [each.utilization for each in devices] == [None, 0.1, 0.5, 0.9, 0.9]
    assert sum(each.power_watts or 0 for each in devices) == 700
    assert "utilization" in node.device(0).unsupported
    assert node.device(0).processes is None
    instance = node.device((0, 1))
    assert (instance.parent_uuid, instance.index, instance.xids) == (node.double.uuid(0), 0, None)
    assert (instance.memory_total_bytes, instance.tensor_active) == (20 * GIB, 0.4)
    assert instance.processes == (DeviceProcess(7, GIB),)


def test_mig_without_counters_or_privileges_is_unknown_rather_than_idle(node):
    node = node(h100_with_mig([mig_instance(gpm=False)]))
    for call in ("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"):
        node.double.fail(call, NO_PERMISSION, card=0)
    card, instance = node.sample().devices

    assert card.up and card.memory_used_bytes is None
    assert instance.utilization is None and "utilization" in instance.unsupported
    assert instance.memory_used_bytes == 5 * GIB


def test_a_new_mig_layout_is_found_even_when_it_reuses_a_handle(node):
    node = node(h100_with_mig([mig_instance(uuid="MIG-old")]))
    node.sample()

    node.double.set(0, instances=[mig_instance(uuid="MIG-new", graphics_active=0.2)])
    node.until(lambda: node.device((0, 0)) and node.device((0, 0)).utilization == 0.2)

    assert {each.uuid: each.up for each in node.sweep.devices[1:]} == {"MIG-old": False, "MIG-new": True}
    assert node.double.calls().count("nvmlGpmSampleFree") == 2


@pytest.mark.parametrize("absurd", [2**32 - 1, 2**64 - 1, -1, -5])
def test_absurd_values_are_dropped_and_counted(node, absurd):
    numeric = [name for name, value in h100().items() if type(value) in (int, float)]
    flags = ["row_remap_pending", "row_remap_failed", "throttle_reasons"]
    node = node(
        h100(
            **dict.fromkeys(numeric + flags, Raw(absurd)),
            vgpu_licensed=None,
            processes=[(9, Raw(absurd), Raw(absurd))],
        )
    )
    node.sample()

    assert readings(node.device()) == {"processes": (DeviceProcess(9),)}
    assert node.source.rejected_readings >= len(numeric + flags)


def test_an_absurd_sample_does_not_move_a_mean(node):
    samples = [0.4, Raw(1980), Raw(2**32 - 1), 0.6, Raw(-1)]
    odd = {"graphics_active": Raw(float("nan")), "sm_active": Raw(1.4e14), "dram_active": Raw(float("inf"))}
    node = node(h100(utilization_samples=samples, **odd, tensor_active=Raw(100.2)))
    (card,) = node.sample().devices

    assert (card.utilization, card.tensor_active, card.sm_occupancy) == (0.5, 1.0, 0.4)
    assert (card.graphics_active, card.sm_active, card.dram_active) == (None, None, None)
    assert node.source.rejected_readings == 6


@pytest.mark.parametrize("version", ["470.256.02", "535.54.03"])
def test_old_drivers_list_their_processes(node, version):
    processes = [(1001, 10 * GIB, 0.5), (1002, 20 * GIB, 0.3), (1003, 5 * GIB, 0.1)]
    (card,) = node(h100(processes=processes), driver_version=version).sample().devices

    assert card.processes == tuple(DeviceProcess(*each) for each in processes)


def test_the_clients_of_an_mps_server_are_listed_and_not_taken_for_idle(node):
    server, clients = (1000, GIB, 0.9), [(1001, 2 * GIB), (1002, 3 * GIB)]
    (card,) = node(h100(processes=[server], mps_clients=clients)).sample().devices

    assert card.processes == tuple(DeviceProcess(pid, size) for pid, size, *_ in (server, *clients))


def test_an_instance_has_the_placement_by_which_dra_names_it(node):
    devices = node(h100_with_mig([mig_instance(placement=4), mig_instance(placement=0)])).sample().devices

    assert [device.placement for device in devices] == [None, 4, 0]
