"""A verdict on one process from outside, with no daemon."""

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import psutil

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.diagnose.live import busy_on_paper
from stepwatch.analysis.wall import ledger
from stepwatch.analysis.wall.activity import Activity
from stepwatch.analysis.wall.books import summed
from stepwatch.analysis.wall.join import Setting, join
from stepwatch.analysis.wall.verdict import judge_wall
from stepwatch.daemon.devices.sampler import Sampler
from stepwatch.daemon.devices.vendors import job_device_of
from stepwatch.daemon.outside.holders import listens
from stepwatch.daemon.outside.spy import Unreadable
from stepwatch.daemon.outside.target import Target
from stepwatch.daemon.owners import holding
from stepwatch.daemon.owners.attribution import in_host_pid_namespace
from stepwatch.records.analysis import Part, Verdict
from stepwatch.records.devices import Device
from stepwatch.records.job import DeviceCounters, JobFacts
from stepwatch.records.wall import Book, WallLedger

RATE = 100
READING_SECONDS = 0.25
LONGEST_BURST_SECONDS = 10


class Profile(NamedTuple):
    device: Device | None  # None for the CPU
    verdict: Verdict
    wall: WallLedger


def profile(process: psutil.Process, seconds: float) -> Profile:
    """Raises Unreadable."""
    target, activity, stop, books = Target(process), Activity(), threading.Event(), list[Book]()
    with contextlib.ExitStack() as cleanup:
        sampler = cleanup.enter_context(contextlib.closing(Sampler(READING_SECONDS)))
        pool = cleanup.enter_context(ThreadPoolExecutor(1))
        cleanup.callback(stop.set)
        # A first second finds the thread whose state is worth watching.
        scouting = pool.submit(target.burst, 1, RATE, stop)
        device = _device_of(process.pid, sampler.sample().devices)
        trains, serves = any(sample.stack.trains for sample in scouting.result()), listens(process.pid)

        def read() -> list[Device]:
            found = (
                [each for each in sampler.sample([device.uuid]).devices if each.uuid == device.uuid]
                if device
                else []
            )
            for each in found:
                activity.add(each, time.monotonic())
            return found

        for left in range(math.ceil(seconds), 0, -LONGEST_BURST_SECONDS):
            if not target.is_alive():
                break
            readings = read()
            burst = pool.submit(target.burst, min(left, LONGEST_BURST_SECONDS), RATE, stop, on_cpu=not device)
            while wait([burst], READING_SECONDS).not_done:
                readings += read()
            readings += read()
            if samples := burst.result():
                trains |= any(sample.stack.trains for sample in samples)
                setting = Setting(
                    "other", activity, not device, trains, serves=serves, busy_part=_busy_part(readings)
                )
                books.append(
                    join((samples[0].at, samples[-1].at + samples[-1].seconds), (), samples, setting)
                )
    if not books:
        raise Unreadable(f"process {process.pid} ended, or ran no Python code, while it was sampled")
    spent = ledger.resolve(summed(books, books[0].start, books[-1].end))
    verdict = judge_wall(spent, {}, Evidence(JobFacts(job_device_of(device))), Verdict(), ())
    return Profile(device, verdict, ledger.wall_ledger(spent))


def _device_of(pid: int, devices: Sequence[Device]) -> Device | None:
    held = holding.by_driver(devices) if in_host_pid_namespace() else holding.by_open_files([pid], devices)
    return next((device for device in devices if device.uuid == held.get(pid)), None)


def _busy_part(readings: Sequence[Device]) -> Part:
    """A busy device proves no work if it is shared, or if its kernels use few of its cores."""
    shared = any(sum(each.utilization != 0 for each in device.processes or ()) > 1 for device in readings)
    on_paper = sum(
        busy_on_paper(DeviceCounters(each.utilization, sm_active=each.sm_active)) for each in readings
    )
    return "unknown" if shared or 2 * on_paper > len(readings) else "useful"
