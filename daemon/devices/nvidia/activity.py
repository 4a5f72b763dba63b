"""How busy an NVIDIA device was since the previous reading, from the best source that it has."""

import contextlib
import time

from stepwatch.daemon.devices.nvidia import nvml
from stepwatch.daemon.devices.polling import NoData, Polled, ReadError, Tally, Unsupported

GPM_SPACING_SECONDS = 0.11  # the counters refresh every 100 ms

_RATIOS = {
    "graphics_active": "GRAPHICS_UTIL",
    "sm_active": "SM_UTIL",
    "sm_occupancy": "SM_OCCUPANCY",
    "tensor_active": "ANY_TENSOR_UTIL",
    "fp32_active": "FP32_UTIL",
    "dram_active": "DRAM_BW_UTIL",
}
_LINKS = {
    "pcie_rx_bytes_per_second": "PCIE_RX_PER_SEC",
    "pcie_tx_bytes_per_second": "PCIE_TX_PER_SEC",
    "nvlink_rx_bytes_per_second": "NVLINK_TOTAL_RX_PER_SEC",
    "nvlink_tx_bytes_per_second": "NVLINK_TOTAL_TX_PER_SEC",
}
_MIB = 1 << 20
_FASTEST_LINK_MIB_PER_SECOND = 10 * _MIB
_CLEARLY_BUSY = 0.5

Means = dict[str, float | None]


class _Gpm:
    """Means from the performance counters of Hopper and later cards."""

    def __init__(self, card: nvml.Handle, instance_id: int | None, tally: Tally) -> None:
        self.metrics = _RATIOS | _LINKS if instance_id is None else _RATIOS  # links belong to the card
        self.unsupported: set[str] = set()
        self._card = card
        self._instance_id = instance_id
        self._tally = tally
        self._counters: nvml.GpmCounters | None = None
        self._snapshot_at: float | None = None
        self._means: Means = {}

    def read(self) -> Means:
        if self._counters is None:
            if not nvml.gpm_supported(self._card):
                raise Unsupported("GPM")
            self._counters = nvml.GpmCounters(self._card, self._instance_id, list(self.metrics.values()))
        before = self._snapshot_at
        if before is not None and time.monotonic() - before < GPM_SPACING_SECONDS:
            return self._means
        self._means, self._snapshot_at = {}, None  # after a failure, start again from a new baseline
        self._counters.snapshot()
        self._snapshot_at = time.monotonic()
        if before is not None:
            results = zip(self.metrics, self._counters.means(), strict=True)
            self._means = {field: self._checked(field, result) for field, result in results}
        return self._means

    def close(self) -> None:
        if self._counters:
            with contextlib.suppress(ReadError):
                self._counters.free()

    def _checked(self, field: str, result: float | ReadError) -> float | None:
        if isinstance(result, Unsupported):
            self.unsupported.add(field)
            return None
        self.unsupported.discard(field)
        if isinstance(result, ReadError):
            self._tally.errors += not isinstance(result, NoData)
            return None
        if field in _RATIOS:
            return self._tally.ratio(result)
        return result * _MIB if self._tally.accepts(result, 0, _FASTEST_LINK_MIB_PER_SECOND) else None


class _SampleBuffer:
    """The mean of the utilisation samples that the driver takes about five times a second."""

    def __init__(self, card: nvml.Handle, interval: float, tally: Tally) -> None:
        self._card = card
        self._span_microseconds = interval * 1e6
        self._tally = tally
        self._seen = 0

    def read(self) -> float | None:
        after, self._seen = self._seen, 0  # with no answer, forget the mark: the clock may have gone back
        samples = nvml.utilization_samples(self._card, after)
        self._seen = max((at for at, _ in samples), default=0)
        recent = (percent for at, percent in samples if at > self._seen - self._span_microseconds)
        ratios = [ratio for percent in recent if (ratio := self._tally.ratio(percent)) is not None]
        return round(sum(ratios) / len(ratios), 6) if ratios else None


class Activity:
    def __init__(self, card: nvml.Handle, instance_id: int | None, interval: float, tally: Tally) -> None:
        self._card = card
        self._is_instance = instance_id is not None
        self._tally = tally
        self._gpm = _Gpm(card, instance_id, tally)
        self._gpm_means = Polled(self._gpm.read, 1, interval, tally)
        self._buffer_mean = Polled(_SampleBuffer(card, interval, tally).read, 1, interval, tally)
        self._single_reading = Polled(self._read_once, 1, interval, tally)

    def take_baseline(self) -> None:
        self._gpm_means.get()

    def read(self) -> Means:
        means = self._gpm_means.get() or {}
        utilization = means.get("graphics_active")
        if self._is_instance:  # the other sources describe the whole card
            return {**means, "utilization": utilization}
        if utilization == 0 and (busy := self._busy_by_other_sources()) is not None:
            self._tally.rejected += 1  # counters can die after a fault, and then read 0 under load
            return {"utilization": busy}
        if utilization is None:
            utilization = self._buffer_mean.get()
        if utilization is None:
            utilization = self._single_reading.get()
        return {**means, "utilization": utilization}

    def unsupported(self) -> list[str]:
        fields = set(self._gpm.metrics) if self._gpm_means.unsupported else self._gpm.unsupported
        no_other = self._is_instance or (self._buffer_mean.unsupported and self._single_reading.unsupported)
        return [*fields, "utilization"] if no_other and "graphics_active" in fields else [*fields]

    def close(self) -> None:
        self._gpm.close()

    def _read_once(self) -> float | None:
        return self._tally.ratio(nvml.utilization_percent(self._card))

    def _busy_by_other_sources(self) -> float | None:
        # The cheap call goes first, so that an idle card does not pay for the buffer.
        if (self._single_reading.get() or 0) < _CLEARLY_BUSY:
            return None
        mean = self._buffer_mean.get() or 0
        return mean if mean >= _CLEARLY_BUSY else None
