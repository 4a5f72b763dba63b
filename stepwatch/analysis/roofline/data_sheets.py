"""The makers' dense figures for common cards, for use until `stepwatch peak` has measured one."""

import re
from functools import lru_cache
from typing import NamedTuple

from stepwatch.records.analysis import Roofs

_ARITHMETICS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8")


class _Sheet(NamedTuple):
    pattern: str
    teraflops: tuple[float, ...]  # in the order of _ARITHMETICS; 0 where there is no figure
    dram_gigabytes: float
    tensor_flops_per_cycle: int | None = None  # in 16 bits, for cards that report tensor activity


_A100 = (19.5, 19.5, 156, 312, 312, 0, 624)
_H100 = (67, 67, 495, 989, 989, 1979, 1979)
_SHEETS = (
    _Sheet(r"V100-SXM2", (7.8, 15.7, 0, 125, 0, 0, 0), 900),
    _Sheet(r"V100-PCIE", (7, 14, 0, 112, 0, 0, 0), 900),
    _Sheet(r"\bT4$", (0, 8.1, 0, 65, 0, 0, 130), 320),
    _Sheet(r"\bA10$", (0, 31.2, 62.5, 125, 125, 0, 250), 600),
    _Sheet(r"A100-(SXM4|PCIE)-40GB", _A100, 1555),
    _Sheet(r"A100-SXM4-80GB", _A100, 2039),
    _Sheet(r"A100 80GB PCIe", _A100, 1935),
    _Sheet(r"\bL4$", (0, 30.3, 60, 121, 121, 242, 242), 300),
    _Sheet(r"\bL40S$", (0, 91.6, 183, 362, 362, 733, 733), 864),
    _Sheet(r"H100 PCIe", (51, 51, 378, 756, 756, 1513, 1513), 2000, 114 * 4096),
    _Sheet(r"H100 80GB HBM3", _H100, 3350, 132 * 4096),
    _Sheet(r"\bH200$", _H100, 4800, 132 * 4096),
    _Sheet(r"MI300X$", (163, 163, 654, 1307, 1307, 2615, 2615), 5300),
)


def data_sheet_roofs(device_name: str | None) -> Roofs | None:
    if (sheet := _find(device_name or "")) is None:
        return None
    rates = {name: rate * 1e12 for name, rate in zip(_ARITHMETICS, sheet.teraflops, strict=True) if rate}
    return Roofs("data_sheet", rates, {"dram": sheet.dram_gigabytes * 1e9})


def data_sheet_tensor_flops_per_cycle(device_name: str) -> int | None:
    sheet = _find(device_name)
    return sheet.tensor_flops_per_cycle if sheet else None


@lru_cache(maxsize=64)
def _find(device_name: str) -> _Sheet | None:
    if "MIG" in device_name:  # an instance has only a part of its card
        return None
    return next((sheet for sheet in _SHEETS if re.search(sheet.pattern, device_name)), None)
