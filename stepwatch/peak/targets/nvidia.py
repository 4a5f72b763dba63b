"""An NVIDIA GPU."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from msgspec.structs import replace

from stepwatch.daemon.devices.backend import DriverError
from stepwatch.daemon.devices.nvidia import VENDOR, nvml
from stepwatch.daemon.devices.polling import ReadError
from stepwatch.peak.meter import Read
from stepwatch.peak.targets import MIB, Target
from stepwatch.records.devices import Device

# Older cards would quietly run some of these in another arithmetic.
_FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0), "sparse_fp16": (8, 0), "fp8": (8, 9)}


class Gpu(Target):
    sizes = (2048, 4096, 8192)
    rest_seconds = 0.04

    def lacks(self, name: str) -> str | None:
        first = _FIRST_CAPABILITY.get(name, (0, 0))
        is_older = torch.cuda.get_device_capability(self.device) < first
        return f"needs compute capability {first[0]}.{first[1]}" if is_older else None

    def copy_bytes(self) -> int:
        return min(2048 * MIB, torch.cuda.mem_get_info(self.device)[0] // 4 // MIB * MIB)

    def l2_bytes(self) -> int:
        return int(torch.cuda.get_device_properties(self.device).L2_cache_size)

    def meter(self) -> Read:
        if (card := _card(self.identity.parent_uuid or self.identity.uuid)) is None:
            return super().meter()

        def value(call: Callable[[nvml.Handle], int], scale: float) -> float | None:
            with suppress(ReadError):
                return call(card) * scale
            return None

        return lambda: replace(
            self.identity,
            sm_clock_hertz=value(nvml.sm_clock_megahertz, 1e6),
            power_watts=value(nvml.power_milliwatts, 1e-3),
            tensor_active=None,
        )

    def select(self) -> None:
        torch.cuda.set_device(self.device)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    def burst_seconds(self, launch: Callable[[], object], launches: int) -> float:
        """By the card's clock, after one more launch: a rested host needs up to 4 ms for its first."""
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        launch()
        began.record()
        for _ in range(launches):
            launch()
        ended.record()
        self.synchronize()
        return float(began.elapsed_time(ended)) / 1000

    def release(self) -> None:
        torch.cuda.empty_cache()


def targets(devices: Sequence[Device]) -> list[Gpu]:
    # The driver and CUDA number devices differently, so CUDA is given the UUIDs before it starts.
    os.environ[VENDOR.visible_variable] = ",".join(each.uuid for each in devices)
    usable = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [Gpu(each, f"cuda:{number}") for number, each in enumerate(devices[:usable])]


def _card(uuid: str) -> nvml.Handle | None:
    with suppress(DriverError, ReadError):
        nvml.start()
        for index in range(nvml.card_count()):
            with suppress(ReadError):  # another card may be lost
                if nvml.uuid(card := nvml.card(index)) == uuid:
                    return card
    return None
