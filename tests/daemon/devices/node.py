"""A real sampler over the NVML double."""

import contextlib
import functools

import psutil
from msgspec.structs import asdict

from stepwatch.daemon.devices.sampler import Sampler
from tests.support.hardware.nvml_double import NvmlDouble
from tests.support.waiting import wait_for

_NOT_READINGS = {
    *("uuid", "kind", "vendor", "model", "index", "up", "parent_uuid", "pci_bus_id", "driver_version"),
    *("minor", "gpu_instance_id", "placement", "xids", "unsupported", "utilization_samples", "power_samples"),
}


def readings(device):
    """The fields that have a value, without the device's identity."""
    return {
        name: value
        for name, value in asdict(device).items()
        if name not in _NOT_READINGS and value is not None
    }


def driver_processes(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with contextlib.suppress(psutil.Error):
            if "stepwatch.daemon.devices.driver.main" in child.cmdline():
                found.append(child)
    return found


class Node:
    def __init__(self, folder, cards, interval=0.05, deadline=30.0, **options):
        self.double = NvmlDouble(folder, cards, **options)
        self._start = functools.partial(Sampler, interval, deadline, state_dir=folder, pci_dir=folder / "pci")
        self.sampler = self._start()
        self.sweep = None

    def restart(self):
        self.sampler.close()
        self.sampler = self._start()
        return self.sample()

    def sample(self):
        self.sweep = self.sampler.sample()
        return self.sweep

    def until(self, condition):
        """Sweeps until `condition()` holds."""

        def reached():
            # In bursts, since slow fields are due after a number of sweeps rather than a time.
            return any(self.sample() and condition() for _ in range(10))

        wait_for(reached, lambda: f"a change of {self.sweep}")

    def until_next_snapshot(self):
        """Sweeps that follow each other closely share one snapshot of the GPM counters."""
        taken = self.double.calls().count("nvmlGpmSampleGet")
        wait_for(lambda: self.sample() and self.double.calls().count("nvmlGpmSampleGet") > taken)

    @property
    def source(self):
        (source,) = self.sweep.sources
        return source

    def device(self, address=0):
        return next((each for each in self.sweep.devices if each.uuid == self.double.uuid(address)), None)
