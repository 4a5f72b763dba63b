"""The Ascend backend: finds chips through DCMI, and keeps a reader for each one that answers."""

import os
import socket
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from stepwatch.daemon.devices import dcmi
from stepwatch.daemon.devices.ascend_device import ChipReader
from stepwatch.daemon.devices.backend import Backend, DriverError, Fault, Reading
from stepwatch.daemon.devices.polling import DeviceLost, ReadError, Tally, Unsupported, samples_in
from stepwatch.readings import Device

T = TypeVar("T")

_RESCAN_SECONDS = 10
_LOOK_AT_THE_NODE = "Look at `npu-smi info` and `dmesg`; a device reset or a reboot may be needed."


def connect(interval: float) -> Backend:
    return AscendBackend(dcmi.Library(), interval)


class AscendBackend:
    def __init__(self, library: dcmi.Library, interval: float) -> None:
        self._library = library
        self._interval = interval
        self._tally = Tally()
        try:
            self._driver_version = _if_supported(library.driver_version)
        except ReadError:
            self._driver_version = None
        self._readers: dict[dcmi.Chip, ChipReader] = {}
        self._sweeps = 0
        self._scan()

    def faults(self) -> list[Fault]:
        """DCMI reports faults as a state, in each reading's health and error codes."""
        return []

    def sample(self) -> Reading:
        self._sweeps += 1
        if self._sweeps % samples_in(_RESCAN_SECONDS, self._interval) == 0:
            self._scan()
        devices = [self._read(reader) for reader in list(self._readers.values())]
        if not self._readers:
            raise DriverError("devices_lost", f"No NPU answers. {_LOOK_AT_THE_NODE}")
        reading = Reading(tuple(devices), self._tally.errors, self._tally.rejected)
        self._tally.errors = self._tally.rejected = 0
        return reading

    def close(self) -> None:
        """DCMI has no call for this: it lets go when the process ends."""

    def _read(self, reader: ChipReader) -> Device:
        try:
            return reader.read()
        except DeviceLost:
            self._tally.errors += 1
            del self._readers[reader.chip]
            return replace(reader.identity, up=False)

    def _scan(self) -> None:
        for card in self._cards():
            for chip in self._counting_errors(self._library.chips, card) or ():
                if chip not in self._readers and (identity := self._counting_errors(self._identify, chip)):
                    self._readers[chip] = ChipReader(chip, identity, self._interval, self._tally)

    def _cards(self) -> list[int]:
        try:
            cards = self._library.cards()
        except ReadError as error:
            remedy = f"NPUs cannot be listed ({error}). {_LOOK_AT_THE_NODE}"
            raise DriverError("listing_failed", remedy) from None
        if not cards:
            raise DriverError("no_devices", f"The driver lists no NPU. {_LOOK_AT_THE_NODE}", absent=True)
        return cards

    def _identify(self, chip: dcmi.Chip) -> Device:
        """A passing error fails the whole of it, or the chip would come back under another name."""
        index, physical_id = chip.logic_id(), _if_supported(chip.physical_id)
        node = os.environ.get("NODE_NAME") or socket.gethostname()
        place = f"{node}-{index if physical_id is None else physical_id}"
        return Device(
            uuid=f"NPU-{_if_supported(chip.die_id) or place}",
            kind="npu",
            vendor="huawei",
            model=_if_supported(chip.model) or "unknown",
            index=index,
            pci_bus_id=_if_supported(chip.pci_bus_id),
            driver_version=self._driver_version,
            minor=physical_id,
        )

    def _counting_errors(self, read: Callable[..., T], *arguments: object) -> T | None:
        try:
            return read(*arguments)
        except ReadError:
            self._tally.errors += 1
            return None


def _if_supported(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except Unsupported:
        return None
