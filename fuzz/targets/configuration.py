"""What people type, and what the daemon reads back from its own folder."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec

from fuzz.checks import check_exposition, check_message, check_numbers, check_page, check_printed
from fuzz.mutations import mutate_json, mutate_text
from fuzz.target import Target, scratch, written
from fuzz.targets.traces import analysed
from fuzz.trace_seeds import kineto
from stepwatch.analysis.roofline.estimate import device_roofs, estimate
from stepwatch.analysis.roofline.model import under_roofs
from stepwatch.cli.render import print_peaks
from stepwatch.config.files import SettingsError
from stepwatch.daemon import settings
from stepwatch.daemon.store.database import Database
from stepwatch.daemon.store.peaks import StoredPeaks
from stepwatch.daemon.store.suspensions import Suspect, Suspensions
from stepwatch.dashboards import settings as site_settings
from stepwatch.dashboards.generate import rule_groups
from stepwatch.exporters.pages.reports import Subject, analysis_report
from stepwatch.records.analysis import Analysis
from stepwatch.records.peaks import Peaks, Rate
from stepwatch.records.snapshot import Health, Snapshot
from tests.dashboards.snapshots import gpu
from tests.support.servers.prometheus import render

_ROOT = Path(__file__).parents[2]
_DEFAULTS = {name: setting.metadata["default"] for name, setting in settings.FIELDS.items()}


@contextlib.contextmanager
def _or_refused() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        check_message(error)


def _check_settings(loaded: settings.Settings) -> None:
    values = dataclasses.asdict(loaded)
    check_numbers(values)
    # Sizes go to SQLite and to setrlimit.
    assert all(0 <= value < 2**63 for value in values.values() if isinstance(value, int | float))


def check_daemon_file(data: bytes) -> None:
    with _or_refused():
        _check_settings(settings.load({}, {}, written("stepwatch.toml", data)))


def daemon_files() -> Iterator[bytes]:
    yield (_ROOT / "systemd/stepwatch.toml").read_bytes()
    yield "".join(f'{name} = "{value}"\n' for name, value in _DEFAULTS.items()).encode()
    yield b"timers_only = true\ntop_kernels = 0x3\nsample-interval = 0.5\ntrace_quota = 1_000\nlisten = [1]\n"


def check_variables(data: bytes) -> None:
    """Each line is a variable, and then a flag."""
    given = dict(line.partition("=")[::2] for line in data.decode(errors="surrogateescape").split("\n"))
    given = {name: value for name, value in given.items() if name.upper() != "CONFIG"}  # it names any file
    with _or_refused():
        _check_settings(settings.load({}, {settings.PREFIX + name.upper(): given[name] for name in given}))
    with _or_refused():
        _check_settings(settings.load({name: given[name] for name in given if name in settings.FIELDS}, {}))


def variables() -> Iterator[bytes]:
    yield from (f"{name}={value}".encode() for name, value in _DEFAULTS.items())
    yield b"window_interval=1h 30m\ntrace_quota=1.5 GB\nlisten=[::1]:80\nport=tcp://a:1\noverhead_budget=1%"


def check_site_file(data: bytes) -> None:
    with _or_refused():
        loaded = site_settings.load(written("monitoring.toml", data))
        check_numbers(dataclasses.asdict(loaded))
        json.dumps(rule_groups(loaded), ensure_ascii=False).encode()


def site_files() -> Iterator[bytes]:
    yield (_ROOT / "examples/monitoring/monitoring.toml").read_bytes()
    yield b"selector = 'job=\"a\", cluster=~\"(b|c)+\"'\napplication_xids = [13, 31]\ninterval = '30s'\n"
    yield b"ignore_owners = '(?i:a[b-c]{1,3})'\nidle_below = 0.5\nidle_for = '1h'\nprices = {A100 = 2}\n"


@cache
def _with_roofline() -> Analysis:
    analyses = (analysed(written("shaped.json", seed))[0] for seed in kineto())
    return next(analysis for analysis in analyses if analysis.roofline)


_HELD = Suspect("ada", 1000, "train")


def check_holds(data: bytes) -> None:
    """The file of format 1, which moves into the database."""
    folder = written("state/holds.json", data).parent
    database, migrated, reloaded = Database(folder / "stepwatch.sqlite"), Suspensions(), Suspensions()
    try:
        migrated.load(database, folder)
        migrated.place(Suspect("eve", 1001, "train"), "stays_slow")
        assert migrated.save(database)
        reloaded.load(database, folder)
        assert reloaded.reason(Suspect("eve", 1001, "train")) is not None
        assert (reloaded.reason(_HELD) or "").isprintable()
    finally:
        shutil.rmtree(folder)


def hold_files() -> Iterator[bytes]:
    hold = {"workload": _HELD[:3], "reason": "died_in_window", "seconds_left": 3600.0, "process": "a1"}
    yield msgspec.json.encode({"holds": [hold]})


def check_peaks(data: bytes) -> None:
    written("state/peaks/GPU-0.json", data)
    stored = StoredPeaks(scratch("state")).by_uuid()
    for peaks in stored.values():
        health = Health(version="0", started_at=0.0, overhead_budget=0.001)
        device = gpu(tensor_active=0.5, sm_clock_hertz=1.7e9)
        check_exposition(render(Snapshot(taken_at=0.0, health=health, devices=(device,), peaks=stored)))
        check_numbers(estimate(0.5, 1.7e9, peaks.device_name, peaks))
        check_printed(lambda peaks=peaks: print_peaks(peaks.over(peaks)), data)
        check_numbers(placed := under_roofs(_with_roofline(), device_roofs(None, peaks)))
        check_page(analysis_report(Subject("trace", placed, None)), data)


def peak_files() -> Iterator[bytes]:
    rates = {name: Rate(6e14, (8192, 8192, 8192), 1.7e9, 650.0, 0.9) for name in ("bf16", "fp32")}
    measured = dict.fromkeys(("burst", "sustained", "calibration"), rates)
    rest = {"bandwidth": {"dram": Rate(4e12, (1 << 30,))}, "skipped": {"fp8": "not supported"}}
    yield msgspec.json.encode(
        Peaks(uuid="GPU-0", device_name="NVIDIA H100", measured_at=1.8e9, tool="torch", **measured, **rest)
    )


TARGETS = {
    "daemon_toml": Target(check_daemon_file, daemon_files, mutate_text),
    "setting_values": Target(check_variables, variables, mutate_text),
    "monitoring_toml": Target(check_site_file, site_files, mutate_text),
    "peaks": Target(check_peaks, peak_files, mutate_json),
    "holds": Target(check_holds, hold_files, mutate_json),
}
