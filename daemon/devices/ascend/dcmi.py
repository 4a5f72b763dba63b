"""Huawei's DCMI library through ctypes, in the driver's own units. The library is not thread-safe."""

import ctypes
import os
from ctypes import Structure, byref, c_char, c_int, c_uint, c_uint64, c_ulong
from typing import NamedTuple, TypeVar

from stepwatch.daemon.devices.ascend import driver
from stepwatch.daemon.devices.backend import DriverError
from stepwatch.daemon.devices.polling import DeviceLost, ReadError, Unsupported

S = TypeVar("S", bound=Structure)

# Selectors of utilisation and of frequency.
AI_CORE, DDR_BANDWIDTH, VECTOR, WHOLE_CHIP, CUBE = 2, 5, 12, 13, 14
DDR_CLOCK, HBM_CLOCK, CORE_CLOCK, CORE_CLOCK_MAX = 1, 6, 7, 9

_PERMISSION = -8002
# A bad argument is how an old driver refuses a selector that it does not know.
_UNSUPPORTED = (-8255, -8013, -8001, _PERMISSION)
_GONE = (-8007, -8008)
_MOST_CARDS = 64
_MOST_ERROR_CODES = 128
# The call takes no length. Its manual says 32 and the driver writes 64, so there is room to spare.
_MOST_PROCESSES = 1024
_HBM_ECC = 2
_VIRTUAL_DIE, _DIE_OF_950 = 1, 2
_V2_NAMES = {
    "errorcode_v2": "error_code_list",
    "resource_info": "proc_mem_info",
    "chip_info_v2": "chip_info",
    "pcie_info_v2": "pcie_info",
    "die_v2": "die_id",
}


class Hbm(Structure):
    _fields_ = (
        ("total_mib", c_uint64),
        ("megahertz", c_uint),
        ("used_mib", c_uint64),
        ("celsius", c_int),
        ("bandwidth_percent", c_uint),
    )


class Ddr(Structure):
    _fields_ = (
        ("total_mib", c_uint64),
        ("available_mib", c_uint64),
        ("megahertz", c_uint),
        ("huge_pages", c_ulong * 3),
        ("used_percent", c_uint),
        ("reserved", c_char * 60),
    )


class Utilizations(Structure):
    _fields_ = (
        ("cube", c_uint),
        ("vector", c_uint),
        ("ai_core", c_uint),
        ("whole_chip", c_uint),
        ("reserved", c_uint * 8),
    )


class Ecc(Structure):
    _fields_ = (("enabled", c_int), ("single_bit", c_uint), ("double_bit", c_uint), ("others", c_uint * 13))


class _Process(Structure):
    _fields_ = (("pid", c_int), ("memory_bytes", c_ulong))


class _Identity(Structure):
    _fields_ = (
        ("type", c_char * 32),
        ("name", c_char * 32),
        ("version", c_char * 32),
        ("ai_cores", c_uint),
        ("npu_name", c_char * 32),
    )


class _Pcie(Structure):
    _fields_ = (
        ("ids", c_uint * 4),
        ("domain", c_int),
        ("bus", c_uint),
        ("device", c_uint),
        ("function", c_uint),
        ("reserved", c_char * 32),
    )


class Refusal(Unsupported):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} gave {status}")
        self.status = status


class Library:
    def __init__(self) -> None:
        # The vendor does not support this variable beside DCMI, and the daemon wants every chip.
        os.environ.pop("ASCEND_RT_VISIBLE_DEVICES", None)
        self._library = _load()
        self.is_v2 = self._initialise()

    def call(self, name: str, *arguments: object) -> None:
        if (function := getattr(self._library, name, None)) is None:
            raise Unsupported(f"the driver has no {name}")
        status = function(*arguments)
        if status in _UNSUPPORTED:
            raise Refusal(name, status)
        if status:
            raise (DeviceLost if status in _GONE else ReadError)(f"{name} gave {status}")

    def _initialise(self) -> bool:
        errors = []
        for name in ("dcmi_init", "dcmiv2_init"):
            try:
                self.call(name)
            except ReadError as error:
                errors.append(error)
            else:
                return name == "dcmiv2_init"
        if any(isinstance(error, Refusal) and error.status == _PERMISSION for error in errors):
            raise DriverError("no_permission", "Add the daemon's user to the driver's group, HwHiAiUser.")
        raise DriverError(
            "init_failed",
            f"DCMI does not start ({'; '.join(map(str, errors))}). Look at `npu-smi info` and `dmesg`.",
            absent=not driver.has_device_files(),
        )

    def driver_version(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("dcmi_get_driver_version", text, len(text) - 1)
        return text.value.decode(errors="replace").strip()

    def cards(self) -> list[int]:
        """The second interface has no cards, so each chip counts as one."""
        count, ids = c_int(), (c_int * _MOST_CARDS)()
        if self.is_v2:
            self.call("dcmiv2_get_device_list", ids, byref(count), _MOST_CARDS)
        else:
            self.call("dcmi_get_card_list", byref(count), ids, _MOST_CARDS)
        return list(ids[: max(0, count.value)])

    def chips(self, card: int) -> list["Chip"]:
        if self.is_v2:
            return [Chip(self, (card,))]
        count = c_int()
        self.call("dcmi_get_device_num_in_card", card, byref(count))
        return [Chip(self, (card, place)) for place in range(min(count.value, _MOST_CARDS))]


class Chip(NamedTuple):
    library: Library
    address: tuple[int, ...]  # the card and the place on it; in the second interface, the logic id

    def _get(self, subject: str, *arguments: object) -> None:
        name = f"dcmi_get_device_{subject}"
        if self.library.is_v2:
            name = f"dcmiv2_get_device_{_V2_NAMES.get(subject, subject)}"
        self.library.call(name, *self.address, *arguments)

    def number(self, subject: str, *selector: int, signed: bool = False) -> int:
        value = c_int() if signed else c_uint()
        self._get(subject, *selector, byref(value))
        return value.value

    def record(self, subject: str, kind: type[S], *selector: int) -> S:
        value = kind()
        self._get(subject, *selector, byref(value))
        return value

    def logic_id(self) -> int:
        if self.library.is_v2:
            return self.address[0]
        value = c_int()
        self.library.call("dcmi_get_device_logic_id", byref(value), *self.address)
        return value.value

    def physical_id(self) -> int:
        value, v2 = c_uint(), self.library.is_v2
        name = "dcmiv2_get_chip_phy_id_by_dev_id" if v2 else "dcmi_get_device_phyid_from_logicid"
        self.library.call(name, self.logic_id(), byref(value))
        return value.value

    def model(self) -> str:
        """As npu-exporter spells it: 910B3-Ascend-V1."""
        try:
            chip = self.record("chip_info_v2", _Identity)
        except Unsupported:
            chip = self.record("chip_info", _Identity)  # the same, without its last field
        return b"-".join((chip.name, chip.type, chip.version)).decode(errors="replace")

    def die_id(self) -> str:
        words = (c_uint * 5)()
        self._get("die_v2", _DIE_OF_950 if self.library.is_v2 else _VIRTUAL_DIE, words)
        if not any(words):
            raise Unsupported("the die's id is blank")
        return "-".join(f"{word:08X}" for word in words)

    def pci_bus_id(self) -> str:
        pcie = self.record("pcie_info_v2", _Pcie)
        return f"{pcie.domain:04X}:{pcie.bus:02X}:{pcie.device:02X}.{pcie.function:X}"

    def board_deciwatts(self) -> int:
        value = c_int()
        self.library.call("dcmi_mcu_get_power_info", self.address[0], byref(value))
        return value.value

    def ecc(self) -> Ecc:
        return self.record("ecc_info", Ecc, _HBM_ECC)

    def error_codes(self) -> list[int]:
        count, codes = c_int(), (c_uint * _MOST_ERROR_CODES)()
        self._get("errorcode_v2", byref(count), codes, _MOST_ERROR_CODES)
        return list(codes[: max(0, count.value)])

    def process_memory(self) -> dict[int, int]:
        count, processes = c_int(), (_Process * _MOST_PROCESSES)()
        self._get("resource_info", processes, byref(count))
        return {each.pid: each.memory_bytes for each in processes[: max(0, count.value)]}


def _load() -> ctypes.CDLL:
    errors = []
    for path in (*driver.library_paths(), driver.LIBRARY):
        try:
            return ctypes.CDLL(path, os.RTLD_LAZY | os.RTLD_GLOBAL)
        except OSError as error:
            errors.append(error)
    raise DriverError(
        "no_library",
        f"Put the Ascend driver's lib64/driver and lib64/common in LD_LIBRARY_PATH: {errors[0]}",
        absent=not driver.has_device_files(),
    )
