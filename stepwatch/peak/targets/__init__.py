"""The device under measurement, as torch reaches it."""

import time
from collections.abc import Callable, Sequence
from importlib import import_module

import torch

from stepwatch.peak.meter import Read
from stepwatch.records.devices import Device

# Each is a module here, named as `Device.vendor`, with a function `targets(devices)`.
VENDORS = ("nvidia",)
MIB = 1024**2


class Target:
    """As it stands, the CPU."""

    sizes: tuple[int, ...] = (128, 256, 512, 1024, 2048)
    rest_seconds = 0.0  # before each burst, for the power to fall

    def __init__(self, identity: Device, device: str = "cpu") -> None:
        self.identity = identity
        self.device = torch.device(device)

    def lacks(self, name: str) -> str | None:
        """Why this arithmetic or link cannot be measured, if it cannot."""
        only_on_gpus = "tf32", "fp8", "sparse_fp16", "l2", "host_to_device", "device_to_host"
        return "only for GPUs" if name in only_on_gpus else None

    def copy_bytes(self) -> int:
        """A size that no cache holds."""
        return 256 * MIB

    def l2_bytes(self) -> int:
        raise NotImplementedError

    def meter(self) -> Read:
        """Reads clock and power. The counters stay off, so that a rate is what a plain program gets."""
        return lambda: None

    def select(self) -> None:
        """Makes it torch's current device."""

    def synchronize(self) -> None:
        """Waits for its queued work."""

    def loop_seconds(self, launch: Callable[[], object], launches: int) -> float:
        """By the host's clock, as a plain program would find it."""
        self.synchronize()
        began = time.perf_counter()
        for _ in range(launches):
            launch()
        self.synchronize()
        return time.perf_counter() - began

    def burst_seconds(self, launch: Callable[[], object], launches: int) -> float:
        return self.loop_seconds(launch, launches)

    def release(self) -> None:
        """Gives its memory back."""


def targets_for(devices: Sequence[Device]) -> Sequence[Target]:
    """Raises `LookupError` for a device that this torch cannot use."""
    found = [Target(each) for each in devices if each.kind == "cpu"]
    for vendor in VENDORS:
        if own := [each for each in devices if each.vendor == vendor]:
            found += import_module(f"{__name__}.{vendor}").targets(own)
    if left := [each for each in devices if not any(target.identity is each for target in found)]:
        raise LookupError(f"torch {torch.__version__} cannot use {left[0].uuid}")
    return found
