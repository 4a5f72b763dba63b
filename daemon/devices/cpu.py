"""How busy the processors are, and the CPU as the device of a machine with no accelerator."""

import contextlib
import platform
import socket
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from stepwatch.records.devices import Device, Source, Sweep


class CpuTime(NamedTuple):
    idle: float
    total: float

    @classmethod
    def of(cls, times: Any) -> "CpuTime":
        """From a record of `psutil.cpu_times`, whose fields differ between systems."""
        counted_twice = getattr(times, "guest", 0.0) + getattr(times, "guest_nice", 0.0)
        return cls(times.idle + getattr(times, "iowait", 0.0), sum(times) - counted_twice)

    def idle_ratio_since(self, before: "CpuTime") -> float | None:
        elapsed = self.total - before.total
        return min(max((self.idle - before.idle) / elapsed, 0.0), 1.0) if elapsed > 1e-3 else None


class CpuMeter:
    """`psutil.cpu_percent` keeps its baseline by thread, and answers 0 when it has none."""

    def __init__(self) -> None:
        self._before = CpuTime.of(psutil.cpu_times())
        self._utilization: float | None = None

    def utilization(self) -> float | None:
        now = CpuTime.of(psutil.cpu_times())
        if (idle := now.idle_ratio_since(self._before)) is not None:
            self._before, self._utilization = now, 1.0 - idle
        return self._utilization


def memory_used_and_total() -> tuple[int, int]:
    memory = psutil.virtual_memory()
    return memory.total - memory.available, memory.total


def _model_name() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine() or "unknown"


class CpuDevice:
    def __init__(self) -> None:
        self._uuid = f"CPU-{socket.gethostname()}"
        self._model = _model_name()
        self._meter = CpuMeter()

    def sample(self) -> Sweep:
        used, total = memory_used_and_total()
        device = Device(
            uuid=self._uuid,
            kind="cpu",
            vendor="cpu",
            model=self._model,
            index=0,
            utilization=self._meter.utilization(),
            memory_used_bytes=used,
            memory_total_bytes=total,
        )
        return Sweep((device,), (Source("cpu", up=True, sampled_at=time.monotonic()),))
