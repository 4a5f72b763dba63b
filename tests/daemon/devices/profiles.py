"""Cards for the NVML double, from real `nvidia-smi` output and from reports on unusual machines."""

import csv
import re
from xml.etree import ElementTree

from tests.support.hardware.nvml_double import GIB, MIB, h100, mig_instance

_UNITS = {"": 1, "C": 1, "W": 1, "%": 0.01, "MiB": MIB, "MHz": 1e6}
_FLAGS = {"Yes": True, "No": False}

# Field -> its CSV column and its XML path.
_SOURCES = {
    "utilization": ("utilization.gpu", "utilization/gpu_util"),
    "memory_used_bytes": ("memory.used", "fb_memory_usage/used"),
    "memory_total_bytes": ("memory.total", "fb_memory_usage/total"),
    "power_watts": ("power.draw", "*/power_draw", "*/instant_power_draw"),
    "power_limit_watts": ("enforced.power.limit", "*/enforced_power_limit", "*/current_power_limit"),
    "temperature_celsius": ("temperature.gpu", "temperature/gpu_temp"),
    "memory_temperature_celsius": ("temperature.memory", "temperature/memory_temp"),
    "sm_clock_hertz": ("clocks.current.sm", "clocks/sm_clock"),
    "sm_clock_max_hertz": ("clocks.max.sm", "max_clocks/sm_clock"),
    "memory_clock_hertz": ("clocks.current.memory", "clocks/mem_clock"),
    "ecc_corrected_errors": ("ecc.errors.corrected.volatile.total", "ecc_errors/volatile/dram_correctable"),
    "ecc_uncorrected_errors": (
        "ecc.errors.uncorrected.volatile.total",
        "ecc_errors/volatile/dram_uncorrectable",
    ),
    "remapped_rows_corrected": ("remapped_rows.correctable", "remapped_rows/remapped_row_corr"),
    "remapped_rows_uncorrected": ("remapped_rows.uncorrectable", "remapped_rows/remapped_row_unc"),
    "row_remap_pending": ("remapped_rows.pending", "remapped_rows/remapped_row_pending"),
    "row_remap_failed": ("remapped_rows.failure", "remapped_rows/remapped_row_failure"),
}
RECORDED_FIELDS = tuple(_SOURCES)


def quantity(text):
    """A cell of `nvidia-smi` in base units; `None` for any of its ways to say that there is no value."""
    if match := re.fullmatch(r"([\d.]+) ?(\S*)", text or ""):
        return float(match[1]) * _UNITS[match[2]]
    return _FLAGS.get(text)


def _rows(path):
    with path.open() as lines:
        rows = csv.DictReader(lines, skipinitialspace=True)
        return [{column.split(" ")[0]: cell for column, cell in row.items()} for row in rows]


def _from_csv(path):
    (row,) = _rows(path)
    card = {field: quantity(row[column]) for field, (column, *_) in _SOURCES.items()}
    card |= {"model": row["name"], "instances": [] if row["mig.mode.current"] == "Enabled" else None}
    apps = path.with_name(path.name.replace("query-gpu", "compute-apps"))
    listed = _rows(apps) if apps.exists() else []
    return card | {"processes": [(int(app["pid"]), quantity(app["used_gpu_memory"]), None) for app in listed]}


def _xml_values(element, fields):
    def first(paths):
        values = (quantity(element.findtext(path)) for path in paths)
        return next((value for value in values if value is not None), None)

    return {field: first(_SOURCES[field][1:]) for field in fields}


def _from_xml(path):
    gpu = ElementTree.parse(path).find("gpu")
    card = _xml_values(gpu, _SOURCES) | {"model": gpu.findtext("product_name"), "processes": []}
    if gpu.findtext("mig_mode/current_mig") == "Enabled":
        card["instances"] = [
            mig_instance(gpm=False, **_xml_values(instance, ["memory_used_bytes", "memory_total_bytes"]))
            for instance in gpu.findall("mig_devices/mig_device")
        ]
    return card


def recorded_cards(folder):
    cards = {path.name: _from_csv(path) for path in sorted(folder.glob("*.query-gpu.csv"))}
    return cards | {path.name: _from_xml(path) for path in sorted(folder.glob("*.xml"))}


def gb10():
    """Shares the host's memory, and reports none of its own."""
    values = {"utilization": 0.96, "power_watts": 40, "temperature_celsius": 52, "sm_clock_hertz": 2400e6}
    return {"model": "NVIDIA GB10", **values, "processes": [(1234, 30 * GIB, None)]}


def jetson_orin():
    """Has a name and little else."""
    return {"model": "Orin (nvgpu)", "pci_bus_id": None}


def wsl2():
    """Lists processes without their memory, and has no events."""
    missing = {"gpm": False, "xids": False, "process_utilization": False}
    return h100(model="NVIDIA GeForce RTX 4090", processes=[(1234, None, None)], **missing)
