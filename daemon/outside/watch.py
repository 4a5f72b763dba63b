"""Decides which process is sampled from outside next, within a budget of the daemon's own CPU time."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from stepwatch.daemon.limits import Refused
from stepwatch.daemon.outside import holders
from stepwatch.daemon.outside.holders import Stranger
from stepwatch.daemon.outside.spy import Unreadable
from stepwatch.daemon.owners import holding
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.workloads.registry import Workloads
from stepwatch.daemon.workloads.workload import Workload
from stepwatch.records.devices import Device
from stepwatch.records.snapshot import Unwatched
from stepwatch.records.wall import Sample

log = logging.getLogger("stepwatch")

RATE = 20  # samples a second
CORE_SHARE = 0.006
# In readings of the devices, which are seconds by default.
READINGS_BEFORE_A_BURST = 5  # an agent that is only asleep wakes within these
READINGS_A_SEARCH = 15
READINGS_A_BURST, READINGS_A_FIRST_BURST, READINGS_TO_LOOK_AGAIN = 10, 2, 60
UNDERUSED = 0.08  # idle, over the last ten or sixty readings
_LAUNCHING = ("/multiprocessing/", "/subprocess.py", "/torch/distributed/elastic/")


class OutsideWatch:
    def __init__(self, workloads: Workloads, *, pids_match_drivers: bool) -> None:
        self._workloads, self._pids_match_drivers = workloads, pids_match_drivers
        self._strangers: dict[int, Stranger | None] = {}
        self._listening_checked_at = self._rested_at = self._search_at = 0.0
        self._users = set[int](), list[int]()
        self._has_looked = False
        self._stop = threading.Event()

    def close(self) -> None:
        self._stop.set()

    @property
    def unwatched(self) -> tuple[Unwatched, ...]:
        running = self._running()
        return tuple(
            Unwatched(pid, each.device_uuid, each.why_not, each.peer.tenant.key)
            for pid, each in self._strangers.items()
            if each and each.why_not and pid not in running
        )

    def _running(self) -> dict[int, Workload]:
        workloads = self._workloads.workloads
        return {each.peer.pid: each for each in workloads if each.peer.pid and each.ended_at is None}

    async def look(self, devices: Sequence[Device], settings: Settings) -> None:
        """Find the processes that have come and gone."""
        is_off = settings.outside_sampling == "off"
        held = await self._holders(devices, settings.sample_interval, everywhere=not is_off)
        now = time.monotonic()
        for pid, workload in self._running().items():
            if not workload.has_agent:
                stranger, device = self._strangers.get(pid), workload.device
                has_left = device is not None and device.processes is not None and pid not in held
                if is_off or has_left or not (stranger and stranger.target.is_alive()):
                    workload.end(now)
        running = self._running()
        silent = {pid for pid, workload in running.items() if workload.is_silent(now)}
        wanted = set() if is_off else (held.keys() - running.keys()) | silent
        self._strangers = {pid: each for pid, each in self._strangers.items() if pid in wanted}
        for pid in wanted - self._strangers.keys():
            self._strangers[pid] = await self._meet(pid, held.get(pid, ""), settings)
        self._has_looked = True
        if now - self._listening_checked_at > READINGS_A_BURST * settings.sample_interval:
            self._listening_checked_at = now
            for pid, workload in running.items():
                if workload.may_serve:
                    workload.serves = await asyncio.to_thread(holders.listens, pid)

    async def _holders(
        self, devices: Sequence[Device], interval: float, *, everywhere: bool
    ) -> Mapping[int, str]:
        if self._pids_match_drivers:
            return holding.by_driver(devices)
        running, now = self._running(), time.monotonic()
        placed = Counter(each.device.uuid for each in running.values() if each.device)
        has_more = everywhere and any(len(each.processes or ()) > placed[each.uuid] for each in devices)
        pids = {pid for pid, each in running.items() if not (each.has_agent and each.report.device_uuid)}
        # Reading every process's open files is costly, so it waits for a change.
        users = pids, [each.pid for device in devices for each in device.processes or ()]
        if (has_changed := users != self._users) or now > self._search_at:
            # A context that was still being made is found by a second look.
            self._search_at = now + (1 if has_changed else READINGS_A_SEARCH) * interval
            self._users, found = users, {}
            if has_more or (pids and any(each.kind != "cpu" for each in devices)):
                among = None if has_more else pids
                found = await asyncio.to_thread(holders.holders, devices, among, self._workloads.opened)
            self._workloads.opened = found
        return self._workloads.opened

    async def _meet(self, pid: int, device_uuid: str, settings: Settings) -> Stranger | None:
        how = {"is_new": self._has_looked, "other_users": settings.outside_sampling == "all"}
        stranger = await asyncio.to_thread(holders.meet, pid, device_uuid, time.monotonic(), **how)
        if stranger and stranger.why_not:
            log.warning("no stacks from outside: %s", stranger.why_not)
        return stranger

    async def sample(self, settings: Settings) -> None:
        """One burst, of the process that has waited longest for one."""
        now, running, interval = time.monotonic(), self._running(), min(1.0, settings.sample_interval)
        readable = [each for each in self._strangers.values() if each and each.hello]
        due = [
            each for each in readable if self._is_due(each, running.get(each.target.process.pid), interval)
        ]
        if not due or now < self._rested_at:
            return
        stranger = min(due, key=lambda each: each.sampled_at)
        workload = running.get(pid := stranger.target.process.pid)
        seconds = max(1, round(interval * (READINGS_A_BURST if workload else READINGS_A_FIRST_BURST)))
        samples = await self._burst(stranger, workload, seconds)
        stranger.sampled_at = time.monotonic()
        self._rested_at = now + stranger.target.cpu_seconds * interval / CORE_SHARE
        # Listing one that has ended during its burst would undo its ending.
        is_unlisted = workload is None and pid not in self._running() and stranger.target.is_alive()
        if is_unlisted and pid in self._strangers and not _only_launches(samples):
            workload = self._admit(stranger, settings)
        if workload is not None and workload.is_silent(stranger.sampled_at):
            workload.sampled(samples, stranger.sampled_at)

    def _is_due(self, stranger: Stranger, workload: Workload | None, interval: float) -> bool:
        now = time.monotonic()
        if workload is None:
            readings = READINGS_TO_LOOK_AGAIN if stranger.sampled_at else READINGS_BEFORE_A_BURST
            return now - max(stranger.found_at, stranger.sampled_at) > readings * interval
        if workload.has_agent:
            return workload.is_silent(now)
        activity = self._workloads.activities.get(stranger.device_uuid)
        spans = (activity.between(now - count * interval, now) for count in (10, 60)) if activity else ()
        # A busy device is looked at too, now and then, since a collective that hangs keeps it busy.
        is_overdue = now - stranger.sampled_at > 2 * READINGS_TO_LOOK_AGAIN * interval
        return is_overdue or any(idle > UNDERUSED * measured for measured, idle in spans)

    async def _burst(self, stranger: Stranger, workload: Workload | None, seconds: int) -> list[Sample]:
        target, on_cpu = stranger.target, workload is not None and workload.facts.device == "cpu"
        if workload:
            workload.is_being_sampled = True
        try:
            if target.is_alive():
                return await asyncio.to_thread(target.burst, seconds, RATE, self._stop, on_cpu=on_cpu)
        except Unreadable as error:
            # One that has been read before is tried again.
            if target.is_alive() and not target.cpu_seconds:
                stranger.hello, stranger.why_not = None, str(error) if error.is_python else ""
                log.log(
                    logging.WARNING if error.is_python else logging.INFO, "no stacks from outside: %s", error
                )
        finally:
            if workload:
                workload.is_being_sampled = False
        return []

    def _admit(self, stranger: Stranger, settings: Settings) -> Workload | None:
        assert stranger.hello is not None
        now = time.monotonic()
        hello = replace(stranger.hello, age=stranger.hello.age + now - stranger.found_at)
        try:
            workload = self._workloads.admit(hello, stranger.peer, None, now, settings)
        except Refused as refusal:
            stranger.why_not = str(refusal)
            return None
        workload.watch_from_outside(
            stranger.device_uuid, now - hello.age, stranger.found_at, is_startup=stranger.is_new
        )
        return workload


def _only_launches(samples: Sequence[Sample]) -> bool:
    """Also true of no samples at all."""
    return all(
        each.doing == "waiting"
        and each.stack.cause is None
        and any(name in frame.file for frame in each.stack.frames[:4] for name in _LAUNCHING)
        for each in samples
    )
