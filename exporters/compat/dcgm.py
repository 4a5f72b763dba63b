"""dcgm-exporter's default metrics, with its names, units and labels."""

import os
import socket
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prometheus_client.metrics_core import Metric as Family

from stepwatch.records.devices import Allocation, Device
from stepwatch.records.snapshot import Snapshot

_MIB = 1 << 20


class _Field(NamedTuple):
    name: str
    help: str
    read: Callable[[Device], float | None]
    # dcgm-exporter's counters have no _total, which prometheus_client would add. They go out untyped.
    kind: str = "gauge"


def _scaled(attribute: str, factor: float = 1, digits: int = 0) -> Callable[[Device], float | None]:
    def read(device: Device) -> float | None:
        value: float | None = getattr(device, attribute)
        return None if value is None else round(value * factor, digits)

    return read


def _mebibytes(attribute: str) -> Callable[[Device], float | None]:
    return lambda device: None if (size := getattr(device, attribute)) is None else size // _MIB


def _free_mebibytes(device: Device) -> int | None:
    if device.memory_total_bytes is None or device.memory_used_bytes is None:
        return None
    taken = device.memory_used_bytes + (device.memory_reserved_bytes or 0)
    return max(0, device.memory_total_bytes - taken) // _MIB


def _percent_busy(device: Device) -> int | None:
    return None if device.utilization is None or device.parent_uuid else round(device.utilization * 100)


def _nvlink_rate(device: Device) -> int | None:
    received, sent = device.nvlink_rx_bytes_per_second, device.nvlink_tx_bytes_per_second
    return None if received is None or sent is None else round((received + sent) / 1024 / 1000)


def _last_xid(device: Device) -> int | None:
    if device.xids is None:
        return None
    return max(device.xids, key=lambda xid: xid.last_seen).code if device.xids else 0


_XID = _Field("DEV_XID_ERRORS", "Code of the latest XID, or 0.", _last_xid)
# An instance of a MIG card shows its card's value.
_CARD_FIELDS = (
    _Field("DEV_SM_CLOCK", "SM clock, MHz.", _scaled("sm_clock_hertz", 1e-6)),
    _Field("DEV_MEM_CLOCK", "Memory clock, MHz.", _scaled("memory_clock_hertz", 1e-6)),
    _Field("DEV_GPU_TEMP", "Chip temperature, Celsius.", _scaled("temperature_celsius")),
    _Field("DEV_MEMORY_TEMP", "Memory temperature, Celsius.", _scaled("memory_temperature_celsius")),
    _Field("DEV_POWER_USAGE", "Power, watts.", _scaled("power_watts", digits=3)),
    _Field("DEV_TOTAL_ENERGY_CONSUMPTION", "Energy, millijoules.", _scaled("energy_joules", 1e3), "unknown"),
    _Field("DEV_PCIE_REPLAY_COUNTER", "PCIe packets sent again.", _scaled("pcie_replays"), "unknown"),
    _Field("DEV_NVLINK_BANDWIDTH_TOTAL", "NVLink traffic both ways, 1000 KiB/s.", _nvlink_rate, "unknown"),
    _Field(
        "DEV_CORRECTABLE_REMAPPED_ROWS",
        "Rows replaced after corrected errors.",
        _scaled("remapped_rows_corrected"),
        "unknown",
    ),
    _Field(
        "DEV_UNCORRECTABLE_REMAPPED_ROWS",
        "Rows replaced after uncorrected errors.",
        _scaled("remapped_rows_uncorrected"),
        "unknown",
    ),
    _Field("DEV_ROW_REMAP_FAILURE", "1 if replacing a row has failed.", _scaled("row_remap_failed")),
    _Field("DEV_VGPU_LICENSE_STATUS", "1 if a vGPU feature is licensed.", _scaled("vgpu_licensed")),
    _Field("PROF_PCIE_TX_BYTES", "PCIe bytes sent a second.", _scaled("pcie_tx_bytes_per_second")),
    _Field("PROF_PCIE_RX_BYTES", "PCIe bytes received a second.", _scaled("pcie_rx_bytes_per_second")),
    _XID,
)
_OWN_FIELDS = (
    _Field("DEV_GPU_UTIL", "Time with any work running, percent.", _percent_busy),
    _Field("DEV_MEM_COPY_UTIL", "Time with memory in use, percent.", _scaled("memory_utilization", 100)),
    _Field("DEV_ENC_UTIL", "Video encoder's load, percent.", _scaled("encoder_utilization", 100)),
    _Field("DEV_DEC_UTIL", "Video decoder's load, percent.", _scaled("decoder_utilization", 100)),
    _Field("DEV_FB_FREE", "Free memory, MiB.", _free_mebibytes),
    _Field("DEV_FB_USED", "Used memory, MiB.", _mebibytes("memory_used_bytes")),
    _Field("DEV_FB_RESERVED", "The driver's own memory, MiB.", _mebibytes("memory_reserved_bytes")),
    _Field("PROF_GR_ENGINE_ACTIVE", "Compute engine's activity, 0 to 1.", _scaled("graphics_active", 1, 6)),
    _Field("PROF_PIPE_TENSOR_ACTIVE", "Tensor cores' activity, 0 to 1.", _scaled("tensor_active", 1, 6)),
    _Field("PROF_DRAM_ACTIVE", "Memory bandwidth in use, 0 to 1.", _scaled("dram_active", 1, 6)),
)


def families(snapshot: Snapshot, hostname_label: str) -> Iterator[Family]:
    rows = list(_rows(snapshot, hostname_label))
    for field in (*_CARD_FIELDS, *_OWN_FIELDS):
        family = Family(f"DCGM_FI_{field.name}", field.help, field.kind)
        for labels, device, card in rows:
            if (value := field.read(card if field in _CARD_FIELDS else device)) is not None:
                own = {"err_code": str(value)} if field is _XID else {}
                family.add_sample(family.name, labels | own, value)
        if family.samples:
            yield family


def _rows(snapshot: Snapshot, hostname_label: str) -> Iterator[tuple[dict[str, str], Device, Device]]:
    """The labels, the device and its card for each series of a metric."""
    devices = {device.uuid: device for device in snapshot.devices if device.vendor == "nvidia"}
    partitioned = {device.parent_uuid for device in devices.values() if device.up}
    host = {hostname_label: os.environ.get("NODE_NAME") or socket.gethostname()}
    for device in devices.values():
        if device.uuid in partitioned:
            continue
        card = devices.get(device.parent_uuid or "", device)
        jobs = [
            job for holder in snapshot.holders if holder.uuid == device.uuid for job in holder.allocations
        ]
        # Compute instances of one GPU instance have the same labels, and the same values.
        twins = (each for each in devices.values() if each.up and _same_instance(each, device))
        if device.parent_uuid is None or next(twins, None) is device:
            for job_labels in _job_labels(jobs):
                yield _device_labels(device, card) | host | job_labels, device, card


def _same_instance(one: Device, other: Device) -> bool:
    return (one.parent_uuid, one.gpu_instance_id) == (other.parent_uuid, other.gpu_instance_id)


def _device_labels(device: Device, card: Device) -> dict[str, str]:
    labels = {
        "gpu": str(card.index),
        "UUID": card.uuid,
        "pci_bus_id": card.pci_bus_id or "",
        "device": f"nvidia{card.index}",
        "modelName": card.model,
        "DCGM_FI_DRIVER_VERSION": card.driver_version or "",
    }
    if device is not card:
        labels["GPU_I_PROFILE"] = device.model.partition("MIG ")[2]
        labels["GPU_I_ID"] = str(device.gpu_instance_id)
    return labels


def _job_labels(jobs: list[Allocation]) -> list[dict[str, str]]:
    """A series repeats for each Slurm job. It names a pod only if no other pod has the device too."""
    pods = [job for job in jobs if job.k8s_pod]
    pod = {}
    if len(pods) == 1:
        pod = {"namespace": pods[0].k8s_namespace, "pod": pods[0].k8s_pod, "container": pods[0].k8s_container}
    slurm_jobs = sorted({job.slurm_job for job in jobs if job.slurm_job})
    return [pod | {"hpc_job": job} for job in slurm_jobs] or [pod]
