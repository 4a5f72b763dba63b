"""The real sampler and its ctypes calls, over a DCMI library written in C."""

import time

import pytest

from stepwatch.daemon.devices.ascend import VENDOR, driver
from stepwatch.daemon.devices.driver import supervisor
from stepwatch.daemon.devices.driver.supervisor import Supervisor
from stepwatch.daemon.owners.device_ids import DeviceId, from_kubernetes
from stepwatch.records.devices import DeviceProcess
from tests.daemon.devices.node import readings
from tests.support.hardware.ascend_double import IDLE, AscendDouble, processes
from tests.support.waiting import wait_for

MIB = 1 << 20


class Rig:
    def __init__(self, double):
        self.double = double
        self.driver = Supervisor(VENDOR, interval=0.05, deadline=30)

    def sweep(self, patience=60):
        self.driver.start()
        self.driver.await_start(time.monotonic() + 60)
        self.driver.ask()
        self.latest = self.driver.collect(time.monotonic() + patience)
        return self.latest

    def until(self, condition):
        """Slow fields are due after a number of sweeps."""
        wait_for(
            lambda: any(condition(self.sweep()) for _ in range(10)), lambda: f"a change of {self.latest}"
        )
        return self.latest


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rigs = []

    def make(*arguments, **options):
        rigs.append(Rig(AscendDouble(tmp_path, *arguments, **options)))
        for name, value in {**rigs[-1].double.env, "ASCEND_RT_VISIBLE_DEVICES": "0"}.items():
            monkeypatch.setenv(name, value)
        return rigs[-1]

    yield make
    for each in rigs:
        each.driver.stop()
        assert each.double.lines("misuse") == []


def test_a_910b_gives_every_reading_in_base_units(rig):
    node = rig("910B")
    node.double.set(0, hbm_bandwidth=22, health=2, error0=0x80E01801, single_bit=7, double_bit=1)
    node.double.set(0, **processes({4242: 5 << 32}))
    (npu,) = node.sweep().devices

    identity = (npu.uuid, npu.kind, npu.model, npu.index, npu.minor, npu.pci_bus_id, npu.driver_version)
    assert identity == (node.double.uuid(), "npu", "910B3-Ascend-V1", 0, 4, "0000:C1:00.0", "25.2.0")
    assert readings(npu) == {
        "utilization": 0.83,
        "sm_active": 0.61,
        "vector_active": 0.35,
        "tensor_active": 0.57,
        "memory_type": "hbm",
        "memory_used_bytes": 3400 * MIB,
        "memory_total_bytes": 65536 * MIB,
        "dram_active": 0.22,
        "power_watts": 312.5,
        "voltage_volts": 0.86,
        "temperature_celsius": 48,
        "memory_temperature_celsius": 41,
        "sm_clock_hertz": 1.8e9,
        "sm_clock_max_hertz": 1.85e9,
        "memory_clock_hertz": 1.6e9,
        "health_level": 2,
        "error_codes": (0x80E01801,),
        "ecc_corrected_errors": 7,
        "ecc_uncorrected_errors": 1,
        "processes": (DeviceProcess(4242, 5 << 32),),
    }


@pytest.mark.parametrize(
    ("model", "old_driver", "name", "activity", "memory", "watts"),
    [
        ("310P", False, "310P3", (0.61, 0.35, None), ("ddr", 2280 * MIB), [72.0, None]),
        ("910A", True, "910ProB", (0.61, None, None), ("hbm", 3400 * MIB), [312.5, 312.5]),
        ("A3", False, "Ascend910", (0.83, 0.35, 0.57), ("hbm", 3400 * MIB), [312.5, 312.5]),
        ("950", False, "Ascend950PR", (0.61, 0.35, 0.57), ("hbm", 3400 * MIB), [312.5, 312.5]),
    ],
)
def test_each_chip_gives_what_it_has_and_no_errors(rig, model, old_driver, name, activity, memory, watts):
    node = rig(model, chips=2, old_driver=old_driver)
    sweep = node.sweep()

    assert [(npu.uuid, npu.minor) for npu in sweep.devices] == [(node.double.uuid(n), n + 4) for n in (0, 1)]
    assert [npu.power_watts for npu in sweep.devices] == watts
    for npu in sweep.devices:
        assert npu.model == f"{name}-Ascend-V1"
        assert (npu.utilization, npu.vector_active, npu.tensor_active) == activity
        assert (npu.memory_type, npu.memory_used_bytes) == memory
        assert ("tensor_active" in npu.unsupported) == (npu.tensor_active is None)
    assert (sweep.sources[0].errors, sweep.sources[0].rejected_readings) == (0, 0)


def test_all_64_processes_are_listed(rig):
    node = rig()
    node.double.set(0, **processes({1000 + n: n << 28 for n in range(64)}))
    assert node.sweep().devices[0].processes == tuple(DeviceProcess(1000 + n, n << 28) for n in range(64))


def test_zeros_that_come_with_success_are_not_believed(rig):
    node = rig(chips=4)
    node.double.set(0, multi=0)
    node.double.set(1, multi=0, blank_die=1, **dict.fromkeys(IDLE))
    node.double.set(2, **IDLE, hbm_bandwidth=40)
    node.double.set(3, **IDLE)
    asked_singly, mute, profiled, idle = node.sweep().devices

    assert (asked_singly.utilization, asked_singly.tensor_active, asked_singly.dram_active) == (
        0.83,
        None,
        None,
    )
    assert (mute.utilization, profiled.utilization, idle.utilization) == (None, None, 0)
    assert "utilization" in mute.unsupported
    assert mute.uuid.endswith("-5")


def test_absurd_and_refused_readings_are_left_out(rig):
    node = rig()
    node.double.set(
        0, temperature=0x7FFD, voltage=0x7FFF, hbm_used=70000, utilization13=101, utilization2=255
    )
    node.double.set("fail", dcmi_get_device_resource_info=-8013, dcmi_get_device_power_info=-8012)
    (npu,), (source,) = node.sweep().devices, node.latest.sources

    lacking = {
        "temperature_celsius",
        "voltage_volts",
        "memory_used_bytes",
        "sm_active",
        "processes",
        "power_watts",
    }
    assert not lacking & readings(npu).keys()
    assert (npu.unsupported, source.rejected_readings, source.errors) == (("processes",), 5, 1)
    node.double.set("fail", dcmi_get_device_power_info=None)
    node.until(lambda sweep: sweep.devices[0].power_watts == 312.5)


def test_a_chip_that_goes_is_down_until_it_returns(rig):
    node = rig(chips=2)
    node.sweep()
    node.double.set(0, health=0xFFFFFFFF)
    gone, other = node.sweep().devices
    assert (gone.up, readings(gone), other.utilization) == (False, {}, 0.83)
    node.double.set(0, health=0)
    assert node.until(lambda sweep: sweep.devices[0].up).devices[0].uuid == gone.uuid


def test_a_call_that_never_returns_costs_one_process(rig):
    node = rig()
    node.sweep()
    node.double.set("hang", dcmi_get_device_hbm_info=1)
    node.driver.ask()
    wait_for(lambda: node.double.lines("hanging"))
    stuck = node.driver.collect(time.monotonic())
    assert (stuck.sources[0].reason, stuck.devices[0].up) == ("timeout", False)
    node.double.set("hang", dcmi_get_device_hbm_info=None)
    node.until(lambda sweep: sweep.devices[0].utilization == 0.83)


def test_a_driver_that_refuses_this_user_says_which_group(rig):
    node = rig()
    node.double.set("fail", dcmi_init=-8002)
    (source,) = node.sweep().sources
    assert (source.reason, "HwHiAiUser" in source.remedy) == ("no_permission", True)


@pytest.mark.skipif(driver.is_installed(), reason="this machine has the driver")
def test_no_process_is_started_without_the_driver(monkeypatch):
    monkeypatch.setattr(supervisor, "DriverProcess", lambda *_: pytest.fail("a child was started"))
    assert Rig(None).sweep().sources == ()


@pytest.mark.parametrize(
    ("resource", "device_id", "physical_id"),
    [
        ("huawei.com/Ascend910", "Ascend910-5", "5"),
        ("huawei.com/Ascend310P", "Ascend310P-12", "12"),
        ("huawei.com/npu", "npu-3", "3"),
        ("huawei.com/Ascend310P-4c.3cpu", "Ascend310P-4c.3cpu-100-1", "1"),
        ("huawei.com/Ascend910B-memory", "Ascend910B-1", None),
    ],
)
def test_the_device_plugins_ids_are_physical_ones(resource, device_id, physical_id):
    expected = physical_id and DeviceId("minor", physical_id, vendor="huawei")
    assert from_kubernetes(resource, device_id) == expected
