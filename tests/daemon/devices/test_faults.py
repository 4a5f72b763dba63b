"""Drivers that hang, crash, refuse to start or lose a card."""

import contextlib
import itertools
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stepwatch.daemon.devices.driver import supervisor
from stepwatch.daemon.devices.sampler import Sampler
from stepwatch.records.devices import Sweep
from tests.daemon.devices.node import driver_processes, readings
from tests.support.hardware.nvml_double import (
    CRASH,
    DRIVER_NOT_LOADED,
    GPU_IS_LOST,
    NO_PERMISSION,
    UNKNOWN,
    VERSION_MISMATCH,
    h100,
)
from tests.support.processes import calling
from tests.support.tools import ROOT
from tests.support.waiting import wait_for

POWER = "nvmlDeviceGetPowerUsage"


def xid_counts(device):
    return {xid.code: xid.count for xid in device.xids}


def test_a_hung_driver_loses_its_readings_and_never_piles_up_children(node):
    node = node(h100(), deadline=0.7)
    node.until(lambda: node.source.up)
    last_good = node.source.sampled_at

    node.double.block()
    node.sample()
    assert (node.source.up, node.source.reason, node.source.sampled_at) == (False, "timeout", last_good)
    assert (node.device().up, readings(node.device())) == (False, {})

    counts = []
    node.until(lambda: counts.append(len(driver_processes())) or node.source.errors >= 3)
    assert max(counts) == 1

    node.double.mend()
    node.until(lambda: node.source.up)
    assert node.device().power_watts == 500


def test_a_child_that_cannot_be_killed_gets_no_successor_until_it_has_gone(node, monkeypatch):
    node = node(h100(), interval=1e-6, deadline=0.5)
    node.until(lambda: node.source.up)
    (stuck,) = driver_processes()

    with monkeypatch.context() as patch:  # stands for a process in uninterruptible sleep
        patch.setattr(subprocess.Popen, "kill", lambda self: None)
        stuck.suspend()
        wait_for(lambda: stuck.status() == psutil.STATUS_STOPPED)
        try:
            assert {node.sample().sources[0].reason for _ in range(50)} == {"timeout"}
            assert driver_processes() == [stuck]
        finally:
            stuck.kill()
    node.until(lambda: node.source.up)


def test_a_start_that_hangs_times_out(node, monkeypatch):
    monkeypatch.setattr(supervisor, "_SHORTEST_START_SECONDS", 1.0)
    node = node(h100(), deadline=0.05)
    node.double.block("nvmlInitWithFlags")

    assert node.sample().devices == ()
    assert node.source.reason == "timeout"


def test_a_restart_that_hangs_does_not_hold_up_sweeps(node):
    node = node(h100(), deadline=3600)
    node.sample()
    node.double.block("nvmlInitWithFlags")
    node.double.fail(POWER, CRASH)

    node.until(lambda: node.double.calls().count("nvmlInitWithFlags") == 2)
    assert node.sample().sources[0].reason == "crashed"


@pytest.mark.parametrize("call", ["nvmlInitWithFlags", POWER])
def test_close_ends_a_sweep_that_is_waiting_for_the_driver(node, call):
    node = node(h100(), deadline=3600)
    node.double.block(call)
    with ThreadPoolExecutor() as pool:
        sweep = pool.submit(node.sample)
        wait_for(lambda: call in node.double.calls())
        node.sampler.close()
        assert sweep.result() == Sweep()

    assert node.sample() == Sweep()
    assert driver_processes() == []


def sample_with_no_deadline():
    Sampler(1, 3600).sample()


def test_a_hung_child_has_its_own_session_and_exits_when_its_parent_is_killed(node):
    node = node(h100())
    node.double.block()
    with subprocess.Popen(calling(sample_with_no_deadline), cwd=ROOT) as parent:
        try:
            wait_for(lambda: POWER in node.double.calls())
            (child,) = driver_processes(parent.pid)
            assert os.getsid(child.pid) == child.pid
        finally:
            parent.kill()

    def has_ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(has_ended)


def test_modules_in_the_working_directory_do_not_reach_the_child(node, tmp_path, monkeypatch):
    for name in ("pynvml", "stepwatch"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)

    assert node(h100()).sample().sources[0].up


def test_a_leaking_child_is_replaced(node, monkeypatch):
    monkeypatch.setattr(supervisor, "_MEMORY_LIMIT_BYTES", 1 << 20)
    node = node(h100())

    node.until(lambda: node.source.reason == "memory_limit")
    node.until(lambda: node.source.up)
    assert node.double.starts() == 2


def test_failed_starts_are_retried_in_fresh_processes_with_one_change_of_state(node):
    node = node(h100())
    node.double.fail_init(VERSION_MISMATCH, times=3)
    states = []

    node.until(lambda: states.append((node.source.reason, len(node.sweep.devices))) or node.source.up)

    assert [state for state, _ in itertools.groupby(states)] == [("version_mismatch", 0), ("", 1)]
    assert (node.double.starts(), node.source.errors, node.source.remedy) == (4, 3, "")


def test_retries_back_off_up_to_a_minute(monkeypatch):
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(now)
        raise OSError("no more processes")

    sampler = Sampler(1.0)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", refuse)
        patch.setattr(time, "monotonic", lambda: now)
        for now in range(200):  # noqa: B007
            (source,) = sampler.sample().sources

    assert [later - earlier for earlier, later in itertools.pairwise(attempts)] == [
        1,
        2,
        4,
        8,
        16,
        32,
        60,
        60,
    ]
    assert source.reason == "cannot_start"


@pytest.mark.parametrize(
    ("code", "reason", "advice"),
    [
        (DRIVER_NOT_LOADED, "driver_not_loaded", "modprobe"),
        (NO_PERMISSION, "no_permission", "/dev/nvidia"),
        (UNKNOWN, "init_failed", "container"),
    ],
)
def test_a_broken_driver_is_explained_and_is_no_cpu_machine(node, code, reason, advice):
    node = node(h100())
    node.double.fail_init(code)

    assert node.sample().devices == ()
    assert (node.source.name, node.source.up, node.source.reason) == ("nvml", False, reason)
    assert advice in node.source.remedy


def test_a_damaged_library_is_no_cpu_machine(node):
    node = node(h100())
    node.double.library.write_bytes(b"")

    assert node.sample().devices == ()
    assert node.source.reason == "library_broken"


def test_a_machine_whose_only_card_is_lost_from_the_start_is_no_cpu_machine(node):
    node = node(h100())
    node.double.lose(0)

    assert node.sample().devices == ()
    assert node.source.reason == "devices_lost"


def test_a_machine_whose_cards_have_all_left_is_no_cpu_machine(node):
    node = node(h100())
    node.sample()
    node.double.unlist(0)

    node.until(lambda: node.source.reason == "no_devices")
    assert [(each.kind, each.up) for each in node.sweep.devices] == [("gpu", False)]


@pytest.mark.parametrize("code", [GPU_IS_LOST, UNKNOWN])
def test_a_lost_card_is_down_and_the_others_keep_their_identities(node, code):
    node = node(*(h100(power_watts=watts) for watts in (100, 200, 300, 400)))
    node.sample()
    expected = [(node.double.uuid(index), index, watts) for index, watts in enumerate((100, None, 300, 400))]

    def seen():
        return [(each.uuid, each.index, each.power_watts) for each in node.sweep.devices]

    node.double.lose(1, code)
    node.until(lambda: not node.device(1).up)
    assert seen() == expected and readings(node.device(1)) == {}

    node.double.unlist(1)
    scans = node.double.calls().count("nvmlDeviceGetCount_v2")
    node.until(lambda: node.double.calls().count("nvmlDeviceGetCount_v2") > scans + 1)
    assert seen() == expected and node.source.up

    node.double.mend()
    node.until(lambda: node.device(1).power_watts == 200)


def test_a_failure_to_list_a_card_that_still_answers_does_not_take_it_down(node):
    node = node(h100(), h100(), interval=10.0)
    node.sample()
    node.double.fail("nvmlDeviceGetUUID", UNKNOWN, card=0)

    assert all(card.up for _ in range(3) for card in node.sample().devices)
    assert node.source.errors == 3


def test_a_slow_field_that_starts_to_fail_is_dropped(node):
    node = node(h100())
    node.sample()
    node.double.fail("nvmlDeviceGetTotalEnergyConsumption", UNKNOWN)

    node.until(lambda: node.device().energy_joules is None)
    assert node.device().power_watts == 500


def test_xids_are_counted_by_code_and_outlive_the_child(node):
    node = node(h100(), h100())
    node.sample()
    before = time.time()
    node.double.xid(1, 31, 31, 79)
    node.sample()
    assert (xid_counts(node.device(0)), xid_counts(node.device(1))) == ({}, {31: 2, 79: 1})
    assert all(before <= xid.last_seen <= time.time() for xid in node.device(1).xids)

    node.double.xid(1, 79)
    node.double.fail(POWER, CRASH)  # in the very sweep that takes the event
    node.sample()
    assert node.source.reason == "crashed"
    assert (node.device(1).up, xid_counts(node.device(1))) == (False, {31: 2, 79: 2})

    node.double.mend()
    node.until(lambda: node.source.up)
    node.double.xid(1, 31)
    node.sample()
    assert xid_counts(node.device(1)) == {31: 3, 79: 2}


def test_the_xid_of_a_card_that_falls_off_the_bus_is_kept(node):
    node = node(h100())
    node.sample()
    node.double.xid(0, 79)
    node.double.lose(0)
    node.sample()

    assert (node.device().up, xid_counts(node.device())) == (False, {79: 1})
