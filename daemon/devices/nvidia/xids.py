"""Collects the XID events of NVIDIA cards."""

import time

from stepwatch.daemon.devices.backend import Fault
from stepwatch.daemon.devices.nvidia import nvml
from stepwatch.daemon.devices.polling import NoData, ReadError, Tally, Unsupported

_MOST_EVENTS_PER_SWEEP = 256  # a storm must not use up the deadline; the rest wait in the driver
_HIGHEST_CODE = 999  # what NVML reports for an XID that it does not know


class XidWatch:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._events: nvml.XidEvents | None = None
        self._uuids: dict[int | None, str] = {}  # lost cards stay: their last event says why they went

    def watch(self, card: nvml.Handle, uuid: str) -> bool:
        """Whether the card's events will be seen."""
        if self._uuids.get(nvml.address(card)) == uuid:
            return True
        try:
            self._events = self._events or nvml.XidEvents()
            self._events.watch(card)
        except ReadError as error:
            self._tally.errors += not isinstance(error, Unsupported)
            return False
        self._uuids[nvml.address(card)] = uuid
        return True

    def drain(self) -> list[Fault]:
        faults: list[Fault] = []
        if self._events is None or not self._uuids:
            return faults
        for _ in range(_MOST_EVENTS_PER_SWEEP):
            try:
                event = self._events.take()
            except ReadError as error:
                self._tally.errors += not isinstance(error, NoData | Unsupported)
                break
            if event is None:
                break
            card, code = event
            if (uuid := self._uuids.get(card)) and self._tally.accepts(code, 0, _HIGHEST_CODE):
                faults.append(Fault(uuid, code, time.time()))
        return faults
