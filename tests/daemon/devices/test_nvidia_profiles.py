"""Cards that answer only some of the calls."""

import pytest

from stepwatch.records.devices import DeviceProcess
from tests.daemon.devices import profiles
from tests.daemon.devices.node import readings
from tests.support.hardware.nvml_double import GIB, NOT_SUPPORTED, UNKNOWN, h100
from tests.support.tools import corpus

COUNTERS = {name for name in h100() if name.endswith(("_active", "_occupancy", "_per_second"))}
COUNTERS.add("graphics_active")
ROWS = {"remapped_rows_corrected", "remapped_rows_uncorrected", "row_remap_pending", "row_remap_failed"}

# The calls that fail together, and the fields that this must cost.
LOSSES = {
    "GpmQueryDeviceSupport": COUNTERS,
    "GpmSampleGet": COUNTERS,
    "GpmMetricsGet": COUNTERS,
    "GpmSampleGet DeviceGetSamples": COUNTERS,
    "GpmSampleGet DeviceGetSamples DeviceGetUtilizationRates": COUNTERS
    | {"utilization", "memory_utilization"},
    "DeviceGetMemoryInfo DeviceGetMemoryInfo_v2": {
        f"memory_{part}_bytes" for part in ("used", "reserved", "total")
    },
    "DeviceGetPowerUsage": {"power_watts"},
    "DeviceGetEnforcedPowerLimit": {"power_limit_watts"},
    "DeviceGetTotalEnergyConsumption": {"energy_joules"},
    "DeviceGetTemperature": {"temperature_celsius"},
    "DeviceGetFieldValues": {"memory_temperature_celsius"},
    "DeviceGetClockInfo": {"sm_clock_hertz", "memory_clock_hertz"},
    "DeviceGetMaxClockInfo": {"sm_clock_max_hertz"},
    "DeviceGetCurrentClocksEventReasons DeviceGetCurrentClocksThrottleReasons": {"throttle_reasons"},
    "DeviceGetTotalEccErrors": {"ecc_corrected_errors", "ecc_uncorrected_errors"},
    "DeviceGetRemappedRows": ROWS,
    "DeviceGetComputeRunningProcesses_v2": {"processes"},
    "DeviceGetEncoderUtilization": {"encoder_utilization"},
    "DeviceGetDecoderUtilization": {"decoder_utilization"},
    "DeviceGetPcieReplayCounter": {"pcie_replays"},
    "DeviceGetGridLicensableFeatures_v4": {"vgpu_licensed"},
    "DeviceGetMinorNumber": set(),
    "DeviceGetName": set(),
    "DeviceGetPciInfo_v3": set(),
    "DeviceGetMigMode": set(),
}


@pytest.mark.parametrize("code", [NOT_SUPPORTED, UNKNOWN])
def test_a_failing_call_costs_only_its_own_fields(node, code):
    node = node(*[h100()] * (len(LOSSES) + 1))
    for card, calls in enumerate(LOSSES):
        for call in calls.split():
            node.double.fail(f"nvml{call}", code, card)
    *impaired, whole = node.sample().devices

    for card, (calls, lost) in zip(impaired, LOSSES.items(), strict=True):
        assert readings(card) == {name: kept for name, kept in readings(whole).items() if name not in lost}, (
            calls
        )
        assert set(card.unsupported) == (lost if code == NOT_SUPPORTED else set()), calls
    assert node.source.up
    assert (node.source.errors > 0) == (code == UNKNOWN)


def test_library_wide_calls_are_optional_too(node):
    node = node(h100())
    for call in ("nvmlSystemGetDriverVersion", "nvmlEventSetCreate", "nvmlGpmSampleAlloc"):
        node.double.fail(call, NOT_SUPPORTED)
    (card,) = node.sample().devices

    assert (card.driver_version, card.xids, card.utilization) == (None, None, 0.9)
    assert set(card.unsupported) == COUNTERS | {"xids"}


def test_recorded_cards_read_as_nvidia_smi_showed_them(node):
    cards = profiles.recorded_cards(corpus("nvidia-smi"))
    assert len(cards) >= 10
    node = node(*cards.values())
    node.sample()

    for index, (name, recorded) in enumerate(cards.items()):
        card = node.device(index)
        assert card.up and card.model == recorded["model"], name
        assert card.memory_total_bytes > GIB, name
        for field in profiles.RECORDED_FIELDS:
            assert getattr(card, field) == pytest.approx(recorded[field]), (name, field)
            assert (field in card.unsupported) == (recorded[field] is None), (name, field)
        if recorded.get("instances") is None:
            assert card.processes == tuple(DeviceProcess(*each) for each in sorted(recorded["processes"])), (
                name
            )
        for position, instance in enumerate(recorded.get("instances") or []):
            assert node.device((index, position)).memory_used_bytes == instance["memory_used_bytes"], name
    assert any(each.kind == "mig" for each in node.sweep.devices)
    assert (node.source.errors, node.source.rejected_readings) == (0, 0)


def test_gb10_has_no_memory_whether_the_driver_refuses_or_answers_zero(node):
    zeros = {"memory_used_bytes": 0, "memory_total_bytes": 0, "memory_temperature_celsius": 0}
    refusing, answering = node(profiles.gb10(), profiles.gb10() | zeros).sample().devices

    assert readings(refusing) == readings(answering)
    assert refusing.unsupported == answering.unsupported
    assert zeros.keys() <= set(refusing.unsupported) - readings(refusing).keys()
    assert (refusing.utilization, refusing.processes) == (0.96, (DeviceProcess(1234, 30 * GIB),))


def test_jetson_orin_is_up_with_nothing_invented(node):
    node = node(profiles.jetson_orin())
    (card,) = node.sample().devices

    assert (card.up, card.kind, card.pci_bus_id, readings(card)) == (True, "gpu", None, {})
    assert "utilization" in card.unsupported


def test_a_card_with_only_slow_fields_survives_one_failing_call(node):
    node = node(profiles.jetson_orin() | {"sm_clock_max_hertz": 1300e6})
    node.double.fail("nvmlDeviceGetPowerUsage", UNKNOWN)

    assert all(node.sample().devices[0].up for _ in range(5))


def test_wsl2_lists_processes_without_their_figures(node):
    (card,) = node(profiles.wsl2()).sample().devices

    assert (card.processes, card.xids) == ((DeviceProcess(1234),), None)
    assert set(card.unsupported) == COUNTERS | {"process_memory", "process_utilization", "xids"}
