"""What several of these tests use."""

import sys

from stepwatch.records.devices import Device, DeviceProcess
from tests.support.processes import JOBS

AGENT = [sys.executable, JOBS / "light_agent.py"]


def gpu(*pids, uuid="GPU-a", **fields):
    processes = tuple(DeviceProcess(pid, 100, 0.25) for pid in pids)
    identity = {"kind": "gpu", "vendor": "nvidia", "model": "H100", "index": 0, "processes": processes}
    return Device(uuid=uuid, **identity | fields)
