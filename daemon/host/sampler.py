"""The host's processors, memory, disks and network."""

import os
from collections.abc import Callable
from typing import TypeVar

import psutil

from stepwatch.daemon.devices.cpu import CpuMeter, memory_used_and_total
from stepwatch.records.devices import Host

T = TypeVar("T")
Pair = tuple[int, int]


class Traffic:
    """Bytes in and out over disks or interfaces. The sums never fall when one goes away or is reset."""

    def __init__(self, sysfs_folder: str) -> None:
        self._sysfs_folder = sysfs_folder
        self._is_hardware: dict[str, bool] = {}
        self._before: dict[str, Pair] | None = None
        self._totals = (0, 0)

    def add(self, counters: dict[str, Pair]) -> Pair | None:
        # Partitions, RAID sets, bonds and bridges repeat the bytes of the hardware beneath them.
        self._is_hardware = {
            name: self._is_hardware[name] if name in self._is_hardware else self._has_device(name)
            for name in counters
        }
        counted = [name for name in counters if self._is_hardware[name]] or list(counters)
        if not counted:
            return None
        for name in counted:
            # A newcomer may bring a past with it, which is not traffic of this interval.
            before = (0, 0) if self._before is None else self._before.get(name, counters[name])
            received, sent = (max(now - then, 0) for now, then in zip(counters[name], before, strict=True))
            self._totals = (self._totals[0] + received, self._totals[1] + sent)
        self._before = counters
        return self._totals

    def _has_device(self, name: str) -> bool:
        return os.path.exists(f"{self._sysfs_folder}/{name}/device")


def _if_readable(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (OSError, ValueError, NotImplementedError, psutil.Error):  # sandboxes hide parts of /proc
        return None


class HostSampler:
    def __init__(self) -> None:
        self._cores = psutil.cpu_count()
        self._cpu = CpuMeter()
        self._disks = Traffic("/sys/block")
        self._network = Traffic("/sys/class/net")

    def sample(self) -> Host:
        used, total = _if_readable(memory_used_and_total) or (None, None)
        read, written = _if_readable(self._disk_bytes) or (None, None)
        received, sent = _if_readable(self._network_bytes) or (None, None)
        return Host(
            cores=self._cores,
            cpu_utilization=_if_readable(self._cpu.utilization),
            memory_used_bytes=used,
            memory_total_bytes=total,
            disk_read_bytes=read,
            disk_written_bytes=written,
            network_received_bytes=received,
            network_sent_bytes=sent,
        )

    def _disk_bytes(self) -> Pair | None:
        disks = psutil.disk_io_counters(perdisk=True, nowrap=False)
        return self._disks.add({name: (disk.read_bytes, disk.write_bytes) for name, disk in disks.items()})

    def _network_bytes(self) -> Pair | None:
        links = psutil.net_io_counters(pernic=True, nowrap=False).items()
        return self._network.add(
            {name: (link.bytes_recv, link.bytes_sent) for name, link in links if name not in ("lo", "lo0")}
        )
