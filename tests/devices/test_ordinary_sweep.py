"""The sweep that runs on the event loop, and all that it leaves to a thread."""

import select

import pytest

from stepwatch.daemon import settings
from stepwatch.daemon.device_ids import DeviceId
from stepwatch.daemon.grants import Grant, pod_allocation
from stepwatch.daemon.owners import Owners
from stepwatch.readings import DeviceProcess
from tests.fleet.fake_proc import FakeProc
from tests.fleet.parts import gpu
from tests.support.nvml_double import CRASH, h100

SETTINGS = settings.load({"kubelet_socket": "", "container_log_dir": ""}, {})


def answer(sampler):
    assert select.select([sampler.ask(0.05)], [], [], 90)[0]
    return sampler.take_answer()


def test_a_running_driver_is_read_without_blocking(node):
    node = node(h100())
    assert node.sampler.ask(0.05) is None
    node.sample()
    node.double.set(0, power_watts=300)

    assert answer(node.sampler).devices[0].power_watts == 300
    assert node.sampler.ask(60) is None  # nothing would notice a hang in time


def test_a_fault_and_a_crash_are_left_to_the_blocking_sweep(node):
    node = node(h100())
    node.sample()

    node.double.xid(0, 79)
    assert answer(node.sampler) is None
    assert [(xid.code, xid.count) for xid in node.sample().devices[0].xids] == [(79, 1)]

    node.double.fail("nvmlDeviceGetPowerUsage", CRASH)
    assert answer(node.sampler) is None
    assert node.sample().sources[0].reason == "crashed"


def test_a_driver_that_hangs_is_not_asked_again_and_times_out(node):
    node = node(h100(), deadline=0.7)
    node.until(lambda: node.source.up)
    node.double.block()

    assert node.sampler.ask(0.05) is not None
    assert (node.sampler.take_answer(), node.sampler.ask(0.05)) == (None, None)
    assert node.sample().sources[0].reason == "timeout"


def test_a_pause_keeps_the_faults_of_a_sweep_that_has_begun(node):
    node = node(h100())
    node.sample()
    node.double.xid(0, 79)
    node.sampler.ask(0.05)

    assert node.sampler.pause(3600)
    node.sampler.resume()
    node.until(lambda: node.source.up)
    assert [xid.code for xid in node.device().xids] == [79]


@pytest.mark.parametrize("count", [0, 64, 65])
def test_every_process_is_listed_however_many_there_are(node, count):
    node = node(h100(processes=[(pid, pid, 0) for pid in range(1, count + 1)]))

    assert [each.memory_bytes for each in node.sample().devices[0].processes] == list(range(1, count + 1))


def test_owners_follow_their_inputs_and_only_a_new_process_is_looked_up(tmp_path):
    proc = FakeProc(tmp_path)
    proc.add(7, "/user.slice/user-54321.slice/session-3.scope", 54321)
    owners = Owners(proc.path)
    assert owners.attribute_at_once([gpu(7)], [], {}) is None
    _, holders = owners.attribute([gpu(7)], [], {}, SETTINGS)

    (device,), same = owners.attribute_at_once([gpu(7, power_watts=9)], [], {})
    assert (device.power_watts, device.shared, same) == (9, False, holders)
    grown = gpu(processes=(DeviceProcess(7, 500, 0.5),))
    assert owners.attribute_at_once([grown], [], {})[1][0].memory_bytes == 500
    grant = Grant(DeviceId("uuid", "GPU-a"), pod_allocation("vision", "train-0", "main"))
    assert owners.attribute_at_once([grown], [grant], {})[0][0].shared
    assert owners.attribute_at_once([gpu(7, 8)], [grant], {}) is None


def test_a_process_that_was_not_found_is_looked_up_again(tmp_path):
    owners = Owners(FakeProc(tmp_path).path)
    owners.attribute([gpu(7)], [], {}, SETTINGS)

    assert [owners.attribute_at_once([gpu(7)], [], {}) is None for _ in range(5)] == [False] * 4 + [True]
