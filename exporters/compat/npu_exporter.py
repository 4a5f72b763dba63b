"""The chip metrics of Huawei's npu-exporter, with its names, units and labels."""

from collections.abc import Callable, Iterator

from prometheus_client.metrics_core import Metric as Family

from stepwatch.records.devices import Device
from stepwatch.records.snapshot import Snapshot

_MIB = 1 << 20
_MOST_ERROR_CODES = 10

_Read = Callable[[Device], float | None]


def _scaled(attribute: str, factor: float = 1, *, memory_type: str | None = None) -> _Read:
    def read(device: Device) -> float | None:
        value: float | None = getattr(device, attribute)
        return (
            None
            if value is None or memory_type not in (None, device.memory_type)
            else round(value * factor, 2)
        )

    return read


def _hbm_percent(device: Device) -> float | None:
    if device.memory_type != "hbm" or device.memory_used_bytes is None or not device.memory_total_bytes:
        return None
    return 100 * device.memory_used_bytes // device.memory_total_bytes


def _health(device: Device) -> int:
    return -1 if device.health_level is None else int(device.health_level == 0)


def _error_code(position: int) -> _Read:
    return lambda device: next(iter((device.error_codes or ())[position:]), None)


_GAUGES: dict[str, tuple[str, _Read]] = {
    "utilization": ("AI Core utilisation, percent.", _scaled("sm_active", 100)),
    "overall_utilization": ("The whole chip's utilisation, percent.", _scaled("utilization", 100)),
    "vector_utilization": ("Vector units' utilisation, percent.", _scaled("vector_active", 100)),
    "cube_utilization": ("Cube units' utilisation, percent.", _scaled("tensor_active", 100)),
    "hbm_utilization": ("HBM in use, percent.", _hbm_percent),
    "hbm_bandwidth_utilization": ("HBM bandwidth, percent.", _scaled("dram_active", 100, memory_type="hbm")),
    "hbm_used_memory": ("HBM in use, MiB.", _scaled("memory_used_bytes", 1 / _MIB, memory_type="hbm")),
    "hbm_total_memory": ("All HBM, MiB.", _scaled("memory_total_bytes", 1 / _MIB, memory_type="hbm")),
    "used_memory": ("DDR in use, MiB.", _scaled("memory_used_bytes", 1 / _MIB, memory_type="ddr")),
    "total_memory": ("All DDR, MiB.", _scaled("memory_total_bytes", 1 / _MIB, memory_type="ddr")),
    "temperature": ("Chip temperature, Celsius.", _scaled("temperature_celsius")),
    "hbm_temperature": ("HBM temperature, Celsius.", _scaled("memory_temperature_celsius")),
    "power": ("Power, watts.", _scaled("power_watts")),
    "voltage": ("Voltage, volts.", _scaled("voltage_volts")),
    "aicore_current_freq": ("AI Core clock, MHz.", _scaled("sm_clock_hertz", 1e-6)),
    "health_status": ("1 if healthy, 0 with any alarm, -1 if unknown.", _health),
    "hbm_ecc_single_bit_error_cnt": ("Corrected HBM errors.", _scaled("ecc_corrected_errors")),
    "hbm_ecc_double_bit_error_cnt": ("Uncorrected HBM errors.", _scaled("ecc_uncorrected_errors")),
    "process_info_num": (
        "Processes on the chip.",
        lambda d: None if d.processes is None else len(d.processes),
    ),
    "error_code": ("An active error's code.", _error_code(0)),
    **{f"error_code_{n}": ("A further error's code.", _error_code(n)) for n in range(1, _MOST_ERROR_CODES)},
}


def families(snapshot: Snapshot) -> Iterator[Family]:
    chips = [(device, _labels(device, snapshot)) for device in snapshot.devices if device.kind == "npu"]
    if not chips:
        return
    count = Family("machine_npu_nums", "NPUs of this machine.", "gauge")
    count.add_sample(count.name, {}, len(chips))
    yield count
    names = Family("npu_chip_info_name", "Always 1, with the chip's name as a label.", "gauge")
    for device, labels in chips:
        names.add_sample(names.name, labels | {"name": device.model}, 1)
    yield names
    memory = Family("npu_chip_info_process_info", "A process's memory on the chip, MiB.", "gauge")
    for device, labels in chips:
        for process in device.processes or ():
            if process.memory_bytes is not None:
                own = {"process_id": str(process.pid)}
                memory.add_sample(memory.name, labels | own, process.memory_bytes // _MIB)
    if memory.samples:
        yield memory
    for name, (text, read) in _GAUGES.items():
        family = Family(f"npu_chip_info_{name}", text, "gauge")
        for device, labels in chips:
            if (value := read(device)) is not None:
                family.add_sample(family.name, labels, value)
        if family.samples:
            yield family


def _labels(device: Device, snapshot: Snapshot) -> dict[str, str]:
    """They name a pod only if no other pod has the chip too."""
    holders = [holder for holder in snapshot.holders if holder.uuid == device.uuid]
    pods = [each for holder in holders for each in holder.allocations if each.k8s_pod]
    pod = pods[0] if len(pods) == 1 else None
    return {
        "id": str(device.index if device.minor is None else device.minor),
        "model_name": device.model,
        "vdie_id": device.uuid.removeprefix("NPU-"),
        "pcie_bus_info": device.pci_bus_id or "",
        "namespace": pod.k8s_namespace if pod else "",
        "pod_name": pod.k8s_pod if pod else "",
        "container_name": pod.k8s_container if pod else "",
    }
