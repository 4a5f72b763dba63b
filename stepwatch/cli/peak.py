"""`stepwatch peak`."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.source import DEFAULT_MAX_BYTES, read_text
from stepwatch.analysis.readers.tables import decoded
from stepwatch.cli.errors import UserError
from stepwatch.cli.render import print_json, print_peaks
from stepwatch.cli.terminal import show_progress
from stepwatch.config.files import SettingsError
from stepwatch.daemon import settings
from stepwatch.daemon.devices.cpu import CpuDevice
from stepwatch.daemon.devices.sampler import Sampler
from stepwatch.daemon.devices.vendors import vendor_of
from stepwatch.daemon.store.peaks import StoredPeaks, save_peaks
from stepwatch.peak import ARITHMETICS, LINKS, cutlass_profiler
from stepwatch.peak.choice import choose, use_of
from stepwatch.peak.meter import READING_SECONDS
from stepwatch.records.devices import Device, Sweep
from stepwatch.records.peaks import Peaks
from stepwatch.text import printable

_WATCH_SECONDS = 0.3  # for a mean utilisation


def command(
    device: Annotated[
        str | None, typer.Option(help="An index, a UUID, cpu or all. Default: the first.")
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="NAME,...", help=f"Of {', '.join(ARITHMETICS + LINKS)}.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0.01, max=600, help="The length of each sustained run.")
    ] = 2.0,
    cutlass: Annotated[
        bool, typer.Option("--cutlass", help="Run cutlass_profiler instead of torch.")
    ] = False,
    from_cutlass: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Import results that it gave on this device.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Measure a device that is in use.")] = False,
    save: Annotated[bool, typer.Option(help="Store the results for the daemon to export.")] = True,
    state_dir: Annotated[Path | None, typer.Option(help="The daemon's state_dir.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure the FLOP/s and bandwidth that a device really reaches. No device setting is changed."""
    wanted, folder = _wanted(only), _state_dir(state_dir)
    by_torch = not (cutlass or from_cutlass)
    if (cutlass and from_cutlass) or (only and not by_torch) or (from_cutlass and device == "all"):
        raise UserError(
            "--cutlass, --from-cutlass and --only exclude each other, and a file is of one device"
        )
    if by_torch and find_spec("torch") is None:
        raise UserError("peak needs torch in the same environment: pip install torch", status=1)
    with closing(Sampler(READING_SECONDS)) as sampler:
        sample = CpuDevice().sample if device == "cpu" else sampler.sample
        chosen = _choose(sample, device)
        if not (force or from_cutlass):
            _refuse_if_in_use(sample, chosen)
    if by_torch:
        results = _measure(chosen, wanted, seconds)
    else:
        results = [_by_cutlass(each, from_cutlass) for each in chosen]
    if as_json:
        print_json({"schema": 1, "devices": results})
    for peaks in results:
        if not as_json:
            print_peaks(peaks)
        if not (peaks.burst or peaks.bandwidth):
            raise UserError(f"nothing could be measured on {peaks.uuid}", status=1)
        if save and not by_torch and chosen[0].kind == "cpu":
            print("Not stored: these are a GPU's results, and the device is the CPU.", file=sys.stderr)
        elif save:
            _save(peaks, folder, is_whole=by_torch and only is None)


def _wanted(only: str | None) -> Sequence[str]:
    known = ARITHMETICS + LINKS
    names = known if only is None else [name.strip().lower() for name in only.split(",")]
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"--only has {unknown[0]!r}, which is none of {', '.join(known)}")
    return names


def _state_dir(given: Path | None) -> Path:
    try:
        return settings.load({"state_dir": str(given)} if given else {}, os.environ).state_dir
    except SettingsError as error:
        raise UserError(str(error)) from None


def _choose(sample: Callable[[], Sweep], wanted: str | None) -> list[Device]:
    sweep = sample()
    if not sweep.devices and (down := [source for source in sweep.sources if not source.up]):
        raise UserError(f"{down[0].name} does not work ({down[0].reason}). {down[0].remedy}", status=1)
    try:
        variable = next((each.visible_variable for each in map(vendor_of, sweep.devices) if each), "")
        return choose(sweep.devices, None if wanted == "cpu" else wanted, os.environ.get(variable))
    except LookupError as error:
        raise UserError(str(error)) from None


def _refuse_if_in_use(sample: Callable[[], Sweep], chosen: list[Device]) -> None:
    time.sleep(_WATCH_SECONDS)
    for device in sample().devices:
        if any(device.uuid == each.uuid for each in chosen) and (use := use_of(device)):
            raise UserError(
                f"{device.uuid} is in use: {use}. --force measures it anyway, and slows that work", status=1
            )


def _measure(chosen: list[Device], wanted: Sequence[str], seconds: float) -> list[Peaks]:
    from stepwatch.peak.measure import measure
    from stepwatch.peak.targets import targets_for

    try:
        targets = targets_for(chosen)
    except LookupError as error:
        raise UserError(str(error), status=1) from None
    results = measure(targets, wanted, seconds, _show)
    show_progress()
    return results


def _by_cutlass(device: Device, results: Path | None) -> Peaks:
    if results is None and not cutlass_profiler.is_installed():
        raise UserError(f"{cutlass_profiler.PROGRAM} is not on the path; --from-cutlass imports its results")
    try:
        if results:
            text = decoded(read_text(results, DEFAULT_MAX_BYTES, lambda done: None))
        else:
            text = cutlass_profiler.run_profiler(device, partial(_show, device))
        peaks = cutlass_profiler.peaks_from(text, device)
    except TraceError as error:
        raise UserError(
            f"{results or cutlass_profiler.PROGRAM}: {error}", status=2 if results else 1
        ) from None
    finally:
        show_progress()
    return peaks


def _show(device: Device, stage: str, done: float | None = None) -> None:
    line = f"{device.model}: {stage}" if done is None else f"{done:4.0%} {device.model}: {stage}"
    show_progress(line)
    if not sys.stderr.isatty():  # a measurement takes minutes, so a log gets the stages too
        print(printable(line), file=sys.stderr, flush=True)


def _save(peaks: Peaks, state_dir: Path, is_whole: bool) -> None:
    earlier = None if is_whole else StoredPeaks(state_dir).by_uuid().get(peaks.uuid)
    try:
        path = save_peaks(peaks.over(earlier) if earlier else peaks, state_dir)
    except OSError as error:
        raise UserError(f"{state_dir}: the results are not stored: {error.strerror}", status=1) from None
    print(printable(f"Stored in {path}"), file=sys.stderr)
