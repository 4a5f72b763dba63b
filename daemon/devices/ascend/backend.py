"""The Ascend backend: finds chips through DCMI, and keeps a reader for each one that answers."""

import os
import socket
from collections.abc import Callable
from typing import TypeVar

from stepwatch.daemon.devices.ascend import dcmi
from stepwatch.daemon.devices.ascend.device import ChipReader
from stepwatch.daemon.devices.backend import Backend
from stepwatch.daemon.devices.polling import Unsupported
from stepwatch.records.devices import Device

T = TypeVar("T")


class AscendBackend(Backend[ChipReader]):
    """DCMI reports faults as a state, in each reading, and lets go only when the process ends."""

    noun, tool = "NPU", "npu-smi info"

    def __init__(self, interval: float) -> None:
        super().__init__(interval)
        self._library = dcmi.Library()
        self._driver_version = self.tally.attempt(self._library.driver_version)
        self.scan()

    def scan(self) -> None:
        for card in self.cards(self._library.cards):
            for chip in self.tally.attempt(self._library.chips, card) or ():
                if chip not in self.readers and (identity := self.tally.attempt(self._identify, chip)):
                    self.readers[chip] = ChipReader(chip, identity, self.interval, self.tally)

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


BACKEND = AscendBackend


def _if_supported(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except Unsupported:
        return None
