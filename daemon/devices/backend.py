"""What a vendor's driver must offer, and the messages that its process sends to the daemon."""

from typing import Protocol

from msgspec import Struct

from stepwatch.daemon.devices import ascend_driver
from stepwatch.readings import Device

# Source name -> the module whose `connect(interval) -> Backend` opens that driver. Only a child imports it.
BACKENDS = {"nvml": "stepwatch.daemon.devices.nvidia", "dcmi": "stepwatch.daemon.devices.ascend"}
# Where a look at the disk tells that a driver is not there, no child is started to find that out.
IS_INSTALLED = {"dcmi": ascend_driver.is_installed}
# The bytes that the daemon sends to a driver's process.
READ, RELEASE = b"?", b"."


class Ready(Struct, frozen=True, tag=True):
    """The driver has started."""


class Fault(Struct, frozen=True, tag=True):
    """One error event of a device, such as an XID."""

    uuid: str
    code: int
    at: float  # Unix seconds


class Reading(Struct, frozen=True, tag=True):
    """The counts are since the previous reading. `Device.xids` is empty where faults are being watched."""

    devices: tuple[Device, ...]
    errors: int = 0
    rejected: int = 0


class Failure(Struct, frozen=True, tag=True):
    reason: str
    remedy: str
    absent: bool = False  # no sign of this vendor's hardware, which is normal unless some was seen before


Message = Ready | Fault | Reading | Failure


class DriverError(Exception):
    """The driver as a whole is unusable in this process."""

    def __init__(self, reason: str, remedy: str, *, absent: bool = False) -> None:
        super().__init__(reason)
        self.failure = Failure(reason, remedy, absent)


class Backend(Protocol):
    """Called from one thread. Any method may raise `DriverError` or never return."""

    def faults(self) -> list[Fault]:
        """The events since the previous call."""

    def sample(self) -> Reading: ...

    def close(self) -> None:
        """Lets go of the driver. The process ends next."""
