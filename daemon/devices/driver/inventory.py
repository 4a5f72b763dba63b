"""What outlives a driver's process: the identity of every device seen, and its fault counts."""

from msgspec.structs import replace

from stepwatch.daemon.devices.backend import Fault
from stepwatch.records.devices import Device, Xid


def without_readings(device: Device) -> Device:
    return Device(
        uuid=device.uuid,
        kind=device.kind,
        vendor=device.vendor,
        model=device.model,
        index=device.index,
        up=False,
        parent_uuid=device.parent_uuid,
        pci_bus_id=device.pci_bus_id,
        driver_version=device.driver_version,
        minor=device.minor,
        gpu_instance_id=device.gpu_instance_id,
        xids=device.xids,
    )


class Inventory:
    def __init__(self) -> None:
        self._seen: dict[str, Device] = {}
        self._xids: dict[str, dict[int, Xid]] = {}

    def __bool__(self) -> bool:
        return bool(self._seen)

    def count(self, fault: Fault) -> None:
        by_code = self._xids.setdefault(fault.uuid, {})
        before = by_code[fault.code].count if fault.code in by_code else 0
        by_code[fault.code] = Xid(fault.code, before + 1, fault.at)

    def forget_instances(self) -> None:
        self._seen = {uuid: device for uuid, device in self._seen.items() if device.parent_uuid is None}

    def complete(self, devices: tuple[Device, ...]) -> list[Device]:
        """These devices, and as down every other one ever seen, each with its fault counts."""
        current = {device.uuid: device for device in devices}
        self._seen.update(current)
        return [
            self._with_xids(current.get(uuid) or without_readings(last)) for uuid, last in self._seen.items()
        ]

    def _with_xids(self, device: Device) -> Device:
        if by_code := self._xids.get(device.uuid):
            return replace(device, xids=tuple(by_code[code] for code in sorted(by_code)))
        return device
