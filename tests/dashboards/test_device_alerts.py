"""Alerts on allocations, hardware and Stepwatch itself. Each check covers every alert, quiet ones too."""

import time

from stepwatch.records.devices import DeviceProcess, Source, Xid
from tests.dashboards.promtool import check, firing
from tests.dashboards.snapshots import GIB, IDLE, SPINNING, gpu, holder, job, rank, snapshot, unread, windows

CARD = {"instance": "node-0", "uuid": "GPU-0"}
LLM = {"owner": "vision", "workload": "llm"}
IDLE_TEXT = "holds 1 device(s) that have been idle for 30m."
IDLE_ALERT = firing("DevicesIdle", f"Owner vision {IDLE_TEXT} node-0 has 1.", owner="vision")


def held(since=0.0, **readings):
    return snapshot(gpu(**readings), holder(since=since))


def test_an_empty_allocation_alerts_until_it_is_freed():
    cards = [gpu(f"GPU-{n}", **IDLE, processes=()) for n in range(3)]
    text = (
        "Owner vision holds 2 device(s) that have been idle for 30m. No process at all is on 2. node-0 has 2."
    )
    check(
        (63, snapshot(*cards, holder("GPU-0", processes=0), holder("GPU-1", processes=0))),
        (35, snapshot(*cards)),
        alerts={59: [], 62: [firing("DevicesIdle", text, owner="vision")], 64: [], 97: []},
    )


def test_idleness_after_work_alerts_and_a_short_pause_does_not():
    check(
        (62, held()),
        (3, held(**IDLE)),
        (5, held()),
        (34, held(**IDLE)),
        alerts={64: [], 95: [], 103: [IDLE_ALERT]},
    )


def test_the_next_job_of_an_owner_has_its_own_grace():
    check((20, held()), (65, held(since=20 * 60, **IDLE)), alerts={79: [], 82: [IDLE_ALERT]})


def test_a_job_that_never_leaves_start_up():
    expected = firing("DevicesIdle", f"Workload llm of vision {IDLE_TEXT} node-0 has 1.", **LLM)
    check((63, job(rank(state="starting"), **IDLE)), alerts={59: [], 62: [expected]})


def test_absent_readings_a_cpu_and_a_destroyed_instance_are_not_idle_or_lost():
    running = (DeviceProcess(1),)
    devices = (
        unread("GPU-0", power_watts=70, power_limit_watts=700),
        unread("MIG-0", "mig", parent_uuid="GPU-0", processes=running),
        unread("MIG-1", "mig", parent_uuid="GPU-0", graphics_active=0.8, processes=running),
        unread("MIG-2", "mig", parent_uuid="GPU-0", up=False),
        unread("NPU-0", "npu", processes=running),
        unread("CPU-0", "cpu", utilization=0.0),
    )
    holders = [holder(device.uuid) for device in devices[1:]]
    check((95, snapshot(*devices, *holders)), alerts={62: [], 94: []})


def test_low_utilisation_without_the_agent_blames_no_sharer():
    cards = gpu(utilization=0.2), gpu("GPU-1", utilization=0.2), gpu("GPU-2", utilization=0.5)
    holders = holder(), holder("GPU-1", "speech"), holder("GPU-1", "search"), holder("GPU-2", "speech")
    text = (
        "Owner vision has 1 device(s) whose mean utilisation over 30m is below 30%. "
        "Run the job with the agent to learn why. node-0 has 1."
    )
    check(
        (93, snapshot(*cards, *holders)),
        alerts={88: [], 92: [firing("DevicesUnderutilized", text, owner="vision")]},
    )


def test_full_memory_without_the_agent():
    text = "Owner vision uses up to 97.5% of a device's memory."
    check(
        (17, held(memory_used_bytes=78 * GIB)),
        alerts={16: [firing("MemoryNearlyFull", text, owner="vision")]},
    )


def test_busy_on_paper_goes_by_the_best_evidence():
    older = {"utilization": 1.0, "sm_active": None}
    cards = {
        "own-low": {**SPINNING, "power_watts": 600},
        "own-high": {"power_watts": 70},
        "dcgm-low": older,
        "dcgm-high": {**older, "power_watts": 70},
        "power-low": {**older, "power_watts": 70},
        "power-high": older,
    }
    parts = [part for name, readings in cards.items() for part in (gpu(name, **readings), holder(name, name))]
    dcgm = {
        f'DCGM_FI_PROF_SM_ACTIVE{{UUID="{uuid}",instance="dcgm"}}': value
        for uuid, value in (("dcgm-low", "0.02"), ("dcgm-high", "0.8"), ("own-high", "0"))
    }
    text = "has 1 device(s) that were over 90% utilised, with little SM activity or power, for most of 30m."
    expected = [
        firing("DevicesBusyOnPaper", f"Owner {name} {text} node-0 has 1.", owner=name)
        for name in ("own-low", "dcgm-low", "power-low")
    ]
    check((90, snapshot(*parts), dcgm), alerts={70: [], 89: expected})


def test_steps_that_advance_on_a_spinning_device_are_no_hang():
    text = (
        "Workload llm of vision has 1 device(s) that were over 90% utilised, with little SM activity "
        "or power, for most of 30m. node-0 has 1."
    )
    check((32, job(rank(), **SPINNING)), alerts={20: [], 31: [firing("DevicesBusyOnPaper", text, **LLM)]})


def test_a_lost_card_alerts_and_a_paused_driver_does_not():
    paused = snapshot(
        unread("GPU-9", up=False), holder("GPU-9"), Source("nvml", False, "paused", sampled_at=-1e9)
    )
    lost = firing("DeviceLost", "GPU-0 on node-0 has not answered for 2m.", **CARD)
    check((65, snapshot(unread(up=False), gpu("GPU-1")), paused), alerts={1: [], 2: [lost], 64: [lost]})


def test_the_first_xid_alerts_and_later_clears():
    expected = [
        firing("HardwareXid", "GPU-0 on node-0 reported XID 79, last 1m 0s ago.", **CARD, code="79"),
        firing("ApplicationXid", "1 device(s) reported XID 31 in the last 30m.", code="31"),
    ]
    faulty = snapshot(gpu(xids=(Xid(31, 2, 120), Xid(79, 1, 120))))
    check((3, snapshot(gpu())), (32, faulty), alerts={2: [], 3: expected, 33: []})


def test_only_new_uncorrected_errors_alert():
    text = "GPU-0 on node-0 had 2 uncorrected ECC error(s) in the last 30m."
    check(
        (3, snapshot(gpu(ecc_uncorrected_errors=1))),
        (3, snapshot(gpu(ecc_uncorrected_errors=1, ecc_corrected_errors=90))),
        (33, snapshot(gpu(ecc_uncorrected_errors=3))),
        alerts={5: [], 6: [firing("UncorrectedEcc", text, **CARD)], 38: []},
    )


def test_a_major_alarm_alerts_and_a_minor_one_does_not():
    expected = [firing("DeviceUnhealthy", "GPU-0 on node-0 is at health level 2 of 3.", **CARD)]
    check((2, snapshot(gpu(health_level=1))), (2, snapshot(gpu(health_level=2))), alerts={1: [], 2: expected})


def test_row_remapping():
    expected = [
        firing("RowRemapFailed", "GPU-0 on node-0 failed to remap a memory row.", **CARD),
        firing("RowRemapPending", "GPU-0 on node-0 has a memory row that waits to be remapped.", **CARD),
    ]
    faulty = snapshot(gpu(row_remap_failed=True, row_remap_pending=True))
    check((2, snapshot(gpu())), (2, faulty), alerts={1: [], 2: expected})


def test_heat_throttles_and_the_power_cap_does_not():
    hot = snapshot(gpu(throttle_reasons={"power_cap": True, "thermal": True}))
    text = "GPU-0 on node-0 was throttled (thermal) for 100% of the last 10m."
    expected = firing("DeviceThrottled", text, **CARD, reason="thermal")
    check((12, snapshot(gpu())), (12, hot), alerts={11: [], 14: [], 23: [expected]})


def test_dropping_every_target():
    text = "No Stepwatch daemon has been scraped for 5m, so no other alert of it can fire."
    check((3, snapshot(gpu())), (7,), alerts={2: [], 7: [], 9: [firing("Absent", text)]})


def test_a_daemon_that_is_down_stays_so_and_other_targets_are_not_ours():
    down = {'up{instance="node-1",job="gpus"}': "0", 'up{instance="web",job="web"}': "0"}
    expected = [firing("Down", "The daemon on node-1 has not answered for 5m.", instance="node-1")]
    check((3, snapshot(), snapshot()), (40, snapshot(), down), alerts={7: [], 9: expected, 42: expected})


def test_stale_and_failed_sources():
    now = time.monotonic()
    sources = Source("nvml", False, "timeout"), Source("host", True, sampled_at=now - 600)
    expected = [
        firing(
            "ReadingsStale",
            f"The source {name} on node-0 has given no readings for 5m.",
            instance="node-0",
            source=name,
        )
        for name in ("nvml", "host")
    ]
    check((7, snapshot(*sources, Source("cpu", True, sampled_at=now + 3600))), alerts={4: [], 6: expected})


def test_windows_that_keep_failing():
    def node(failed, ok):
        return job(
            rank(window_counts=windows(failed=failed)),
            rank(1, name="mixed", window_counts=windows(failed=failed, ok=ok)),
            rank(2, name="off", windows_off="repeated_failures"),
            rank(3, name="timers", windows_off="timers_only"),
            rank(4, name="died", windows_off="died_in_window"),
        )

    def failing(name):
        text = f"Workload {name} of vision gets no good windows on 1 rank(s), so its verdict rests on timers."
        return firing("WindowsFailing", text, owner="vision", workload=name)

    check(
        (30, node(0, 0)),
        (37, node(3, 1)),
        alerts={4: [], 66: [failing("llm"), failing("off"), failing("died")]},
    )


def test_overspending_alerts_and_spending_savings_does_not():
    def node(spent):
        return job(
            rank(budgeted_overhead_seconds=spent, state_seconds={"training": 4000.0}),
            rank(1, name="saver", budgeted_overhead_seconds=spent, state_seconds={"training": 40_000.0}),
        )

    text = "Workload llm of vision gave 0.5% of the last 1h to Stepwatch, which is over the budget."
    check((30, node(0)), (37, node(18)), alerts={59: [], 66: [firing("OverBudget", text, **LLM)]})
