"""A snapshot as the document of `stepwatch status --json`."""

from typing import Any

from msgspec.structs import asdict

from stepwatch.records.snapshot import Snapshot, WorkloadStatus

_WORKLOAD_FIELDS = (
    *("name", "owner", "rank", "world_size", "pid", "state", "device_uuid"),
    *("steps", "micro_batches", "samples", "step_seconds", "micro_batches_per_second", "samples_per_second"),
    *("throughput_ratio", "timer_seconds", "allocator", "memory", "usage"),
    *("windows", "windows_off", "overhead_seconds", "answering", "stack"),
)


def status_document(snapshot: Snapshot, *, with_processes: bool) -> dict[str, Any]:
    """`with_processes` lists the devices' processes, which are not for every tenant to see."""
    hidden = {} if with_processes else {"processes": None}
    return {
        "schema": 1,
        "version": snapshot.health.version,
        "devices": [asdict(device) | hidden for device in snapshot.devices],
        "sources": [
            {"name": source.name, "up": source.up, "reason": source.reason, "remedy": source.remedy}
            for source in snapshot.sources
        ],
        "host": snapshot.host,
        "workloads": [_workload(workload) for workload in snapshot.workloads],
    }


def _workload(workload: WorkloadStatus) -> dict[str, Any]:
    sections = {
        name: {"seconds": seconds, "calls": calls} for name, (seconds, calls) in workload.sections.items()
    }
    return {
        **{name: getattr(workload, name) for name in _WORKLOAD_FIELDS},
        "sections": sections,
        **asdict(workload.verdict),
    }
