"""Every vendor of accelerators."""

from stepwatch.daemon.devices import ascend, nvidia
from stepwatch.records.devices import Device

VENDORS = (nvidia.VENDOR, ascend.VENDOR)


def job_device_of(device: Device | None) -> str:
    """What an agent would call it."""
    return next((each.job_device for each in VENDORS if device and each.name == device.vendor), "cpu")
