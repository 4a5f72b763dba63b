"""The NVIDIA backend: finds cards and MIG instances, and keeps a reader for each one that answers."""

import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from stepwatch.daemon.devices import nvml
from stepwatch.daemon.devices.backend import Backend, DriverError, Fault, Reading
from stepwatch.daemon.devices.blank_pages import release_blank_pages
from stepwatch.daemon.devices.nvidia_activity import GPM_SPACING_SECONDS
from stepwatch.daemon.devices.nvidia_device import DeviceReader, Found
from stepwatch.daemon.devices.nvidia_xids import XidWatch
from stepwatch.daemon.devices.polling import DeviceLost, NoData, ReadError, Tally, Unsupported, samples_in
from stepwatch.readings import Device

T = TypeVar("T")

_RESCAN_SECONDS = 10
_LOOK_AT_THE_NODE = "Look at `nvidia-smi` and `dmesg`; a device reset or a reboot may be needed."


def connect(interval: float) -> Backend:
    nvml.start()
    backend = NvidiaBackend(interval)
    time.sleep(GPM_SPACING_SECONDS)  # so that the first reading already has means
    # NVML clears 13 MiB of tables and uses little of them. The one thread that it brings is libcuda's.
    release_blank_pages("libnvidia-ml.so", bystanders="cuda")
    return backend


class NvidiaBackend:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._tally = Tally()
        self._xids = XidWatch(self._tally)
        self._driver_version = self._optional(nvml.driver_version)
        self._identities: dict[str, Device] = {}
        self._readers: dict[str, DeviceReader] = {}
        self._sweeps = 0
        self._scan()

    def faults(self) -> list[Fault]:
        return self._xids.drain()

    def sample(self) -> Reading:
        self._sweeps += 1
        devices = [self._read(reader) for reader in list(self._readers.values())]
        if not self._readers:
            raise DriverError("devices_lost", f"No GPU answers. {_LOOK_AT_THE_NODE}")
        # After the reads, so that a new device has a whole interval between its baseline and its first mean.
        if self._sweeps % samples_in(_RESCAN_SECONDS, self._interval) == 0:
            self._scan()
        reading = Reading(tuple(devices), self._tally.errors, self._tally.rejected)
        self._tally.errors = self._tally.rejected = 0
        return reading

    def close(self) -> None:
        self._optional(nvml.stop)

    def _read(self, reader: DeviceReader) -> Device:
        try:
            return reader.read()
        except DeviceLost:
            self._tally.errors += 1
            self._readers.pop(reader.found.identity.uuid).close()
            return replace(reader.found.identity, up=False)

    def _scan(self) -> None:
        previous, self._readers = self._readers, {}
        complete = True
        for index in range(self._card_count()):
            try:
                card = self._find_card(index)
                for found in [card, *self._find_instances(card)]:
                    self._adopt(found, previous)
            except ReadError:
                self._tally.errors += 1
                complete = False
        listed = set(self._readers)
        for uuid, reader in previous.items():
            if complete or (reader.found.identity.parent_uuid or uuid) in listed:
                reader.close()
            else:  # a hiccup in the listing is no proof that a card is gone: its own reads will tell
                self._readers[uuid] = reader

    def _adopt(self, found: Found, previous: dict[str, DeviceReader]) -> None:
        uuid = found.identity.uuid
        if uuid in previous and previous[uuid].found.same_as(found):
            self._readers[uuid] = previous.pop(uuid)
        else:
            self._readers[uuid] = DeviceReader(found, self._interval, self._tally)

    def _card_count(self) -> int:
        try:
            count = nvml.card_count()
        except ReadError as error:
            raise DriverError(
                "listing_failed", f"GPUs cannot be listed ({error}). {_LOOK_AT_THE_NODE}"
            ) from None
        if count == 0:
            raise DriverError("no_devices", f"The driver lists no GPU. {_LOOK_AT_THE_NODE}", absent=True)
        return count

    def _find_card(self, index: int) -> Found:
        card = nvml.card(index)
        uuid = nvml.uuid(card)
        if uuid not in self._identities:
            self._identities[uuid] = Device(
                uuid=uuid,
                kind="gpu",
                vendor="nvidia",
                model=self._optional(nvml.name, card) or "unknown",
                index=index,  # kept when an earlier card leaves the list, so that labels do not shift
                pci_bus_id=self._optional(nvml.pci_bus_id, card),
                driver_version=self._driver_version,
                minor=self._optional(nvml.minor, card),
            )
        identity = replace(self._identities[uuid], xids=() if self._xids.watch(card, uuid) else None)
        return Found(identity, card, card, partitioned=bool(self._optional(nvml.mig_enabled, card)))

    def _find_instances(self, card: Found) -> list[Found]:
        slots = self._optional(nvml.mig_slots, card.handle) if card.partitioned else 0
        found = (self._optional(self._find_instance, card, slot) for slot in range(slots or 0))
        return [instance for instance in found if instance]

    def _find_instance(self, card: Found, slot: int) -> Found:
        handle = nvml.mig_instance(card.handle, slot)
        instance_id = nvml.gpu_instance_id(handle)
        identity = replace(
            card.identity,
            uuid=nvml.uuid(handle),
            kind="mig",
            model=self._optional(nvml.name, handle) or card.identity.model,
            parent_uuid=card.identity.uuid,
            gpu_instance_id=instance_id,
            xids=None,
        )
        return Found(identity, handle, card.handle, instance_id)

    def _optional(self, read: Callable[..., T], *arguments: object) -> T | None:
        try:
            return read(*arguments)
        except ReadError as error:
            self._tally.errors += not isinstance(error, Unsupported | NoData)
            return None
