"""Every vendor of accelerators."""

from stepwatch.daemon.devices import ascend, nvidia

VENDORS = (nvidia.VENDOR, ascend.VENDOR)
