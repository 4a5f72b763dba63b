"""Made-up snapshots. They go through the real exposition, so their series are the daemon's own."""

from msgspec.structs import replace

from stepwatch.records.analysis import Finding, Verdict
from stepwatch.records.devices import Allocation, Device, DeviceProcess, Holder, Source
from stepwatch.records.job import JobFacts, Site
from stepwatch.records.snapshot import (
    WINDOW_OUTCOMES,
    Allocator,
    Health,
    Snapshot,
    StepHistogram,
    WorkloadStatus,
)
from tests.support.servers.prometheus import render

GIB = 1 << 30
BUSY = {"utilization": 0.95, "sm_active": 0.85, "power_watts": 600}
IDLE = {"utilization": 0.0, "sm_active": 0.0, "power_watts": 70}
SPINNING = {"utilization": 1.0, "sm_active": 0.016, "power_watts": 70}


def gpu(uuid="GPU-0", **changes):
    card = Device(
        uuid=uuid,
        kind="gpu",
        vendor="nvidia",
        model="NVIDIA H100 80GB HBM3",
        index=0,
        memory_used_bytes=20 * GIB,
        memory_total_bytes=80 * GIB,
        power_limit_watts=700,
        throttle_reasons={
            "power_cap": True,
            "thermal": False,
            "hardware_slowdown": False,
            "power_brake": False,
        },
        ecc_corrected_errors=3,
        ecc_uncorrected_errors=0,
        row_remap_pending=False,
        row_remap_failed=False,
        processes=(DeviceProcess(1),),
        **BUSY,
    )
    return replace(card, **changes)


def unread(uuid="GPU-0", kind="gpu", **readings):
    """A device with no readings but those given."""
    return Device(uuid=uuid, kind=kind, vendor="nvidia", model="NVIDIA H100 80GB HBM3", index=0, **readings)


def holder(uuid="GPU-0", owner="vision", *, since=0.0, processes=1, pod="train", **changes):
    allocations = (Allocation(owner=owner, k8s_namespace=owner, k8s_pod=pod),)
    found = Holder(uuid=uuid, owner=owner, since=since, processes=processes, allocations=allocations)
    return replace(found, **changes)


def verdict(where="train.py:41", fix=None, **lost):
    """The largest loss is the cause, and the rest of the step is useful."""
    cause = max(lost, key=lost.get, default="none")
    findings = (Finding(cause, lost[cause], where, "", f"Mend the {cause}.", fix=fix),) if lost else ()
    return Verdict(cause, findings, {**lost, "useful": 1 - sum(lost.values())})


def stack(line):
    return (Site("/code/train.py", line, "main"),)


def windows(**counts):
    return dict.fromkeys(WINDOW_OUTCOMES, 0) | counts


def rank(number=0, uuid=None, **changes):
    name = changes.get("name", "llm")
    workload = WorkloadStatus(
        name=name,
        run=f"{name}-run",
        job_id=f"{name}-job",
        owner="vision",
        rank=number,
        world_size=1,
        pid=1,
        state="training",
        device_uuid=uuid or f"GPU-{number}",
        facts=JobFacts(device="cuda"),
        steps=100,
        micro_batches=100,
        samples=3200,
        step_histogram=StepHistogram((1.0,), (100, 0), 50.0),
        step_seconds=0.5,
        micro_batches_per_second=2.0,
        samples_per_second=64.0,
        throughput_ratio=1.0,
        seconds_since_step=0.3,
        between_steps_seconds=0.0,
        timer_seconds={"input": 1.0},
        sections={},
        alerts=True,
        answering=True,
        stack=(),
        peer_group=None,
        collective_wait_ratio=None,
        verdict=verdict(),
        wall_seconds={("training", "useful"): 50.0},
        state_seconds={"training": 50.0},
        allocator=Allocator(10 * GIB, 20 * GIB, 15 * GIB, 0, 0),
        memory=None,
        usage=None,
        on_device=None,
        windows=(),
        window_counts=windows(),
        windows_off=None,
        latest_analysis=None,
        overhead_seconds=0.0,
        budgeted_overhead_seconds=0.0,
        slowdown_after_window=None,
    )
    return replace(workload, **changes)


def snapshot(*parts):
    """A node with these devices, holders, ranks and sources."""

    def of(kind):
        return tuple(part for part in parts if isinstance(part, kind))

    return Snapshot(
        taken_at=0.0,
        health=Health(version="1", started_at=0.0, overhead_budget=0.001),
        devices=of(Device),
        holders=of(Holder),
        workloads=of(WorkloadStatus),
        sources=of(Source) or (Source("nvml", up=True),),
    )


def job(*ranks, since=0.0, pod=None, **readings):
    """A node on which each rank has a card to itself, in a pod that is named after its job."""
    cards = [gpu(each.device_uuid, **readings) for each in ranks]
    holders = [holder(each.device_uuid, each.owner, since=since, pod=pod or each.job_id) for each in ranks]
    return snapshot(*cards, *holders, *ranks)


def unlisted(*, since=0.0, pod="train", processes=1, **readings):
    """A node whose one card is held by a job that is not listed."""
    return snapshot(gpu(**readings), holder(since=since, pod=pod, processes=processes))


def scraped(node, **target):
    """Each series of a snapshot, with a target's labels, and its value."""
    added = ",".join(f'{name}="{value}"' for name, value in target.items())
    series = {f"up{{{added}}}": "1"}
    for line in render(node).decode().splitlines():
        if not line.startswith("#"):
            name, value = line.rsplit(" ", 1)
            series[f"{name[:-1]},{added}}}" if name.endswith("}") else f"{name}{{{added}}}"] = value
    return series
