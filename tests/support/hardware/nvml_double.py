"""A stand-in for NVIDIA's library, which the real pynvml loads and a test changes while it is in use.

    double = NvmlDouble(tmp_path, [h100(), h100(utilization=0.0)])
    subprocess.Popen(command, env={**os.environ, **double.env})
    double.set(1, power_watts=80)

A card is a dict with the field names and units of `Device`; `None` or no entry is "not supported".
`graphics_active` and `utilization_samples` (the driver's buffer) follow `utilization` unless they are given.
`processes` is a list of `(pid, memory_bytes, utilization)`, and `instances` a list of `mig_instance()`.
`mps_clients` is a list of `(pid, memory_bytes)`, whose server is among the processes.
A card with `scripted=True` is busy just when a job says so, through tests/jobs/scripted_card.py.
A card is addressed by its position in the first list, and an instance by `(card, position)`.
"""

import functools
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import build_library

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, FUNCTION_NOT_FOUND = 3, 4, 9, 13
GPU_IS_LOST, VERSION_MISMATCH, UNKNOWN = 15, 18, 999
BLOCK, CRASH = -1, -2  # in place of an error code: never return, or kill the caller

MIB, GIB = 1 << 20, 1 << 30

# What a field is multiplied by to give the driver's integer.
_INTEGERS = {
    "utilization": 100,
    "memory_utilization": 100,
    "encoder_utilization": 100,
    "decoder_utilization": 100,
    "minor": 1,
    "placement": 1,
    "pcie_replays": 1,
    "vgpu_licensed": 1,
    "memory_reserved_bytes": 1,
    "memory_used_bytes": 1,
    "memory_total_bytes": 1,
    "power_watts": 1000,
    "power_limit_watts": 1000,
    "energy_joules": 1000,
    "temperature_celsius": 1,
    "memory_temperature_celsius": 1,
    "sm_clock_hertz": 1e-6,
    "sm_clock_max_hertz": 1e-6,
    "memory_clock_hertz": 1e-6,
    "ecc_corrected_errors": 1,
    "ecc_uncorrected_errors": 1,
    "remapped_rows_corrected": 1,
    "remapped_rows_uncorrected": 1,
    "row_remap_pending": 1,
    "row_remap_failed": 1,
}
# The metric's id and scale.
_GPM = {
    "graphics_active": (1, 100),
    "sm_active": (2, 100),
    "sm_occupancy": (3, 100),
    "tensor_active": (5, 100),
    "dram_active": (10, 100),
    "fp32_active": (12, 100),
    "pcie_tx_bytes_per_second": (20, 1 / MIB),
    "pcie_rx_bytes_per_second": (21, 1 / MIB),
    "nvlink_rx_bytes_per_second": (60, 1 / MIB),
    "nvlink_tx_bytes_per_second": (61, 1 / MIB),
}
_THROTTLE_BITS = {
    "application_clocks": 2,
    "power_cap": 4,
    "hardware_slowdown": 8,
    "sync_boost": 16,
    "thermal": 32,
    "power_brake": 128,
}
_OTHER_KEYS = {
    *("uuid", "model", "pci_bus_id", "gpm", "xids", "instances", "throttle_reasons"),
    *("processes", "mps_clients", "process_utilization", "utilization_samples", "scripted"),
}


@dataclass(frozen=True)
class Raw:
    """A value that the driver returns as it is, in its own unit."""

    value: float


def h100(**changes):
    """A busy, healthy card that answers every call, always with the same values."""
    return {
        "model": "NVIDIA H100 80GB HBM3",
        "gpm": True,
        "xids": True,
        "utilization": 0.9,
        "sm_active": 0.8,
        "sm_occupancy": 0.4,
        "tensor_active": 0.5,
        "fp32_active": 0.1,
        "dram_active": 0.3,
        "pcie_rx_bytes_per_second": 200 * MIB,
        "pcie_tx_bytes_per_second": 100 * MIB,
        "nvlink_rx_bytes_per_second": 4000 * MIB,
        "nvlink_tx_bytes_per_second": 3000 * MIB,
        "memory_utilization": 0.35,
        "encoder_utilization": 0.02,
        "decoder_utilization": 0.07,
        "pcie_replays": 3,
        "vgpu_licensed": False,
        "memory_reserved_bytes": 512 * MIB,
        "memory_used_bytes": 20 * GIB,
        "memory_total_bytes": 80 * GIB,
        "power_watts": 500,
        "power_limit_watts": 700,
        "energy_joules": 1_000_000,
        "temperature_celsius": 60,
        "memory_temperature_celsius": 55,
        "sm_clock_hertz": 1800e6,
        "sm_clock_max_hertz": 1980e6,
        "memory_clock_hertz": 2619e6,
        "throttle_reasons": [],  # the names of the active ones
        "ecc_corrected_errors": 2,
        "ecc_uncorrected_errors": 0,
        "remapped_rows_corrected": 1,
        "remapped_rows_uncorrected": 0,
        "row_remap_pending": False,
        "row_remap_failed": False,
        "processes": [(4_200_000, 19 * GIB, 0.85)],  # above the highest pid of Linux
        "process_utilization": True,
        **changes,
    }


def mig_instance(**changes):
    return {
        "model": "NVIDIA H100 80GB HBM3 MIG 2g.20gb",
        "gpm": True,
        "graphics_active": 0.7,
        "sm_active": 0.6,
        "sm_occupancy": 0.3,
        "tensor_active": 0.4,
        "fp32_active": 0.1,
        "dram_active": 0.2,
        "memory_used_bytes": 5 * GIB,
        "memory_total_bytes": 20 * GIB,
        "processes": [],
        **changes,
    }


def h100_with_mig(instances, **changes):
    lost_under_mig = {"utilization": None, "gpm": False, "process_utilization": False}
    return h100(**{**lost_under_mig, "instances": list(instances), **changes})


@functools.cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder) / "double.so", Path(__file__).with_suffix(".c")
        build_library(built, source, "-Wall", "-Werror")
        return built.read_bytes()


def _integer(value, scale=1):
    return int(value.value) if isinstance(value, Raw) else round(value * scale)


def _value_entries(card):
    for key, scale in _INTEGERS.items():
        if card.get(key) is not None:
            yield key, [_integer(card[key], scale)]
    steady = None if card.get("utilization") is None else [card["utilization"]]
    if (samples := card.get("utilization_samples", steady)) is not None:
        yield "utilization_samples", [_integer(sample, 100) for sample in samples]
    if (reasons := card.get("throttle_reasons")) is not None:
        mask = reasons if isinstance(reasons, Raw) else sum(_THROTTLE_BITS[name] for name in reasons)
        yield "throttle_reasons", [_integer(mask)]


def _gpm_entries(card):
    values = {"graphics_active": card.get("utilization"), **card}
    for key, (metric, scale) in _GPM.items():
        if (value := values.get(key)) is not None:
            yield f"gpm.{metric}", [value.value if isinstance(value, Raw) else round(value * scale, 9)]
    if any(device.get("gpm") for device in [card, *(card.get("instances") or [])]):
        yield "gpm_capable", []


def _process_entries(card):
    if card.get("processes") is None:
        return
    memory, busy = [], []
    for pid, size, utilization in card["processes"]:
        memory += [pid, 2**64 - 1 if size is None else _integer(size)]
        busy += [pid, _integer(utilization, 100)] if utilization else []
    yield "process_memory", memory
    yield "mps_clients", [number for client in card.get("mps_clients", ()) for number in client]
    if card.get("process_utilization"):
        yield "process_utilization", busy


def _entries(card):
    unknown = card.keys() - _INTEGERS.keys() - _GPM.keys() - _OTHER_KEYS
    assert not unknown, f"the double knows nothing of {unknown}"
    yield from (
        (key, [card[key]])
        for key in ("uuid", "model", "pci_bus_id", "gpm", "xids", "scripted")
        if card.get(key)
    )
    yield from _value_entries(card)
    yield from _gpm_entries(card)
    yield from _process_entries(card)


def _handle(address):
    if address is None:
        return 0
    card, position = address if isinstance(address, tuple) else (address, -1)
    return 8 * card + position + 2


class NvmlDouble:
    def __init__(self, folder, cards, driver_version="580.65.06"):
        self._folder = Path(folder) / "nvml-double"
        self._folder.mkdir()
        self.library = self._folder / "libnvidia-ml.so.1"
        self.library.write_bytes(_library())
        for name in ("calls", "starts", "load"):
            (self._folder / name).touch()
        search = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("LD_LIBRARY_PATH")]))
        self.env = {"LD_LIBRARY_PATH": search, "NVML_DOUBLE": str(self._folder)}
        self._cards = [dict(card) for card in cards]
        self._listed = list(range(len(cards)))
        self._driver_version = driver_version
        self._failures = {}
        self._refusal = []
        self._xids = []
        self._write()

    def uuid(self, address):
        kind = "MIG" if isinstance(address, tuple) else "GPU"
        card, position = address if isinstance(address, tuple) else (address, 0)
        return self._device(address).get("uuid", f"{kind}-00000000-0000-0000-{position:04}-{card:012}")

    def set(self, address, **values):
        self._device(address).update(values)
        self._write()

    def fail(self, call, code, card=None):
        """Makes the C function `call` return `code`, for one card or for all. 0 mends it."""
        self._failures[_handle(card), call] = code
        self._write()

    def block(self, call="nvmlDeviceGetPowerUsage", card=None):
        self.fail(call, BLOCK, card)

    def lose(self, card, code=GPU_IS_LOST):
        """Every call on the card fails, though it stays in the list."""
        self.fail("*", code, card)

    def unlist(self, card):
        self._listed.remove(card)
        self.lose(card)

    def fail_init(self, code, times=10**9):
        self._refusal = [code, self.starts() + times]
        self._write()

    def mend(self):
        """Ends every planted failure. A call that is already blocked stays blocked."""
        self._failures, self._refusal, self._listed = {}, [], list(range(len(self._cards)))
        self._write()

    def xid(self, card, *codes):
        """As with the driver, only a client that is already watching sees these."""
        self._xids += [number for code in codes for number in (_handle(card), code)]
        self._write()

    def calls(self):
        """The name of every C function called so far, in order."""
        return (self._folder / "calls").read_text().split()

    def starts(self):
        return (self._folder / "starts").stat().st_size

    def _device(self, address):
        if isinstance(address, tuple):
            return self._cards[address[0]]["instances"][address[1]]
        return self._cards[address]

    def _lines(self):
        yield 0, "driver_version", [self._driver_version]
        yield 0, "cards", [_handle(card) for card in self._listed]
        yield 0, "refuse_start", self._refusal
        yield 0, "xids", self._xids
        yield from ((owner, f"fail.{call}", [code]) for (owner, call), code in self._failures.items())
        for index, card in enumerate(self._cards):
            instances = [(index, position) for position in range(len(card.get("instances") or []))]
            yield _handle(index), "mig_mode", [int(card.get("instances") is not None)]
            yield _handle(index), "instances", [_handle(instance) for instance in instances]
            yield from ((_handle(instance), "instance_id", [instance[1] + 3]) for instance in instances)
            for address in [index, *instances]:
                defaults = {"uuid": self.uuid(address), "pci_bus_id": f"00000000:{index + 1:02X}:00.0"}
                defaults["minor"] = index
                yield from (
                    (_handle(address), *entry) for entry in _entries(defaults | self._device(address))
                )

    def _write(self):
        lines = (f"{owner}.{key} {' '.join(map(str, values))}\n" for owner, key, values in self._lines())
        draft = self._folder / "state.new"
        draft.write_text("\n" + "".join(lines))
        draft.replace(self._folder / "state")
