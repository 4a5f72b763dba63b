"""The sampler on a real NVIDIA GPU under a steady load, beside `nvidia-smi`. Run with `-s` for the tables."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from stepwatch.daemon.devices.sampler import Sampler

MIB = 1 << 20
INTERVAL = 0.5
ROUNDS = 16


# Field -> the column of nvidia-smi, its unit, and by how much the two medians may differ.
COMPARED = {
    "utilization": ("utilization.gpu", 0.01, 0.05),
    "memory_used_bytes": ("memory.used", MIB, 4 * MIB),
    "memory_total_bytes": ("memory.total", MIB, MIB),
    "power_watts": ("power.draw", 1, 35),
    "power_limit_watts": ("enforced.power.limit", 1, 0.01),
    "temperature_celsius": ("temperature.gpu", 1, 5),
    "memory_temperature_celsius": ("temperature.memory", 1, 5),
    "sm_clock_hertz": ("clocks.sm", 1e6, 150e6),
    "sm_clock_max_hertz": ("clocks.max.sm", 1e6, 0),
    "memory_clock_hertz": ("clocks.mem", 1e6, 0),
    "ecc_uncorrected_errors": ("ecc.errors.uncorrected.volatile.total", 1, 0),
}
COUNTERS = ("graphics_active", "sm_active", "sm_occupancy", "tensor_active", "fp32_active", "dram_active")


class Run(NamedTuple):
    uuid: str
    has_gpm: bool
    first: list  # the card's readings by one sampler
    second: list  # and by another beside it
    smi: list
    smi_processes: list
    source: object
    seconds: float


def nvidia_smi(uuid, query, columns):
    command = [
        "nvidia-smi",
        "-i",
        uuid,
        f"--query-{query}={','.join(columns)}",
        "--format=csv,noheader,nounits",
    ]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [dict(zip(columns, line.split(", "), strict=True)) for line in lines]


def card_of(sweep, uuid):
    cards = [device for device in sweep.devices if device.uuid == uuid and device.up]
    assert cards, sweep
    return cards[0]


def paced(rounds, interval):
    began = time.monotonic()
    for number in range(1, rounds + 1):
        time.sleep(max(began + number * interval - time.monotonic(), 0))
        yield number


def median(cards, field):
    values = [getattr(card, field) for card in cards]
    return None if None in values else statistics.median(values)


@pytest.fixture(scope="module")
def load():
    """The UUID and the major compute capability of a card that multiplies matrices."""
    with subprocess.Popen(
        [sys.executable, Path(__file__).parent / "jobs" / "products.py"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            uuid, major = process.stdout.readline().split()
            yield f"GPU-{uuid.removeprefix('GPU-')}", int(major)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def run(load):
    uuid, major = load
    columns = [
        "uuid",
        "name",
        "pci.bus_id",
        "driver_version",
        *(column for column, _, _ in COMPARED.values()),
    ]
    ours, other = Sampler(INTERVAL), Sampler(INTERVAL)
    first, second, smi = [], [], []
    try:
        ours.sample()
        other.sample()
        began = time.monotonic()
        for _ in paced(ROUNDS, INTERVAL):
            sweep = ours.sample()
            first.append(card_of(sweep, uuid))
            second.append(card_of(other.sample(), uuid))
            smi += nvidia_smi(uuid, "gpu", columns)
        seconds = time.monotonic() - began
    finally:
        ours.close()
        other.close()
    processes = nvidia_smi(uuid, "compute-apps", ["pid", "used_memory"])
    print(f"\n{first[-1]}\n{sweep.sources[0]}")
    return Run(uuid, major >= 9, first, second, smi, processes, sweep.sources[0], seconds)


def test_identity_agrees_with_nvidia_smi(run):
    card, smi = run.first[-1], run.smi[-1]

    assert (card.uuid, card.model) == (smi["uuid"], smi["name"])
    assert card.driver_version == smi["driver_version"]
    assert card.pci_bus_id == (None if "N/A" in smi["pci.bus_id"] else smi["pci.bus_id"])


def test_readings_agree_with_nvidia_smi(run):
    print(f"\n{'median of':28}{'Stepwatch':>20}{'nvidia-smi':>20}")
    apart = []
    for field, (column, unit, tolerance) in COMPARED.items():
        cells = [row[column] for row in run.smi]
        theirs = None if "N/A" in cells[0] else statistics.median(map(float, cells)) * unit
        ours = median(run.first, field)
        print(f"{field:28}" + "".join(f"{'-' if v is None else f'{v:,.2f}':>20}" for v in (ours, theirs)))
        if ours != pytest.approx(theirs, abs=tolerance):
            apart.append(field)

    assert apart == []
    assert median(run.first, "utilization") > 0.9
    assert (run.source.errors, run.source.rejected_readings) == (0, 0)


def test_energy_grows_at_the_rate_of_the_power(run):
    # Energy is read at every fifteenth sweep, so 15 sweeps apart there lies exactly one update.
    joules = run.first[-1].energy_joules - run.first[-16].energy_joules

    assert joules / (15 * run.seconds / ROUNDS) == pytest.approx(median(run.first, "power_watts"), rel=0.3)


def test_process_memory_agrees_with_nvidia_smi(run):
    theirs = {}
    for row in run.smi_processes:
        theirs[int(row["pid"])] = theirs.get(int(row["pid"]), 0) + int(row["used_memory"])
    ours = {process.pid: process.memory_bytes / MIB for process in run.first[-1].processes}
    print(f"\nMiB by pid: Stepwatch {ours}, nvidia-smi {theirs}")

    assert ours and ours == pytest.approx(theirs, abs=4)


def test_two_gpm_readers_do_not_disturb_each_other(run):
    if not run.has_gpm:
        assert set(COUNTERS) <= set(run.first[-1].unsupported)
        return
    medians = {field: (median(run.first, field), median(run.second, field)) for field in COUNTERS}
    print("\n" + "\n".join(f"{field:28}{one!s:>24}{two!s:>24}" for field, (one, two) in medians.items()))

    for field, (one, two) in medians.items():
        assert one is not None and one == pytest.approx(two, abs=0.03), field
    assert all(card.sm_active > 0.8 and card.tensor_active > 0.5 for card in run.first + run.second)
    assert all(card.pcie_rx_bytes_per_second is not None for card in run.first + run.second)


@pytest.mark.usefixtures("load")
def test_a_sweep_is_cheap():
    """Thirty sweeps hold the same mix of fast and slow calls as half a minute at the default interval."""
    others = set(psutil.Process().children())
    sampler = Sampler(1.0)
    try:
        cards = len(sampler.sample().devices)
        (child,) = set(psutil.Process().children()) - others
        before = sum(child.cpu_times()[:2]) + time.process_time()
        for _ in paced(30, 0.12):
            sampler.sample()
        seconds = (sum(child.cpu_times()[:2]) + time.process_time() - before) / 30
        resident = child.memory_info().rss
    finally:
        sampler.close()
    print(f"\n{cards} device(s): {seconds * 1e3:.2f} ms of CPU a sweep; child RSS {resident / MIB:.0f} MiB")

    assert seconds / cards < 0.02
