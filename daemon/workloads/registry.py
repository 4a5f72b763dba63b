"""The training processes of this node: who is admitted, under which name, and on which device."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count

from stepwatch import protocol
from stepwatch.analysis.wall.activity import Activity
from stepwatch.daemon.host.tenants import Peer, Tenant
from stepwatch.daemon.limits import Refused
from stepwatch.daemon.messages import Hello, clean
from stepwatch.daemon.owners.holding import devices_listing
from stepwatch.daemon.owners.processes import allocation_of
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.store.suspensions import Suspensions
from stepwatch.daemon.workloads.device_match import ProfiledDevices, device_of
from stepwatch.daemon.workloads.workload import Workload
from stepwatch.records.devices import Device, ProcessUsage, Sweep

log = logging.getLogger("stepwatch")


class Workloads:
    def __init__(self, *, pids_match_drivers: bool, suspensions: Suspensions | None = None) -> None:
        self.workloads: list[Workload] = []
        self.activities: dict[str, Activity] = {}  # by the device's UUID
        self.opened: Mapping[int, str] = {}  # the device of each process, where drivers do not tell
        self._suspensions = suspensions or Suspensions()
        self._pids_match_drivers = pids_match_drivers
        self._profiled = ProfiledDevices(pids_match_drivers=pids_match_drivers)

    def admit(
        self,
        hello: Hello,
        peer: Peer,
        send: Callable[[protocol.Message], None] | None,
        now: float,
        settings: Settings,
    ) -> Workload:
        owner = allocation_of(peer.tenant.uid, peer.place, settings).owner
        # A process comes again once it has joined a group, or once its agent has woken.
        self.workloads = [each for each in self.workloads if not _is_same_process(each, hello, peer)]
        name = self._free_name(clean(hello.name).strip() or "unnamed", owner, hello)
        # A restarted rank takes over its series, and its counters start again from zero.
        self.workloads = [
            each
            for each in self.workloads
            if (each.name, each.owner, each.hello.rank) != (name, owner, hello.rank)
        ]
        own = [each for each in self.workloads if each.peer.tenant.quota_key == peer.tenant.quota_key]
        allowed = settings.max_workloads if peer.tenant.sees_all else max(1, settings.max_workloads // 2)
        if len(own) >= allowed:
            self._make_room(own)
        elif len(self.workloads) >= settings.max_workloads:
            self._make_room(self.workloads)
        workload = Workload(name, owner, hello, peer, send, now, self._suspensions)
        self.workloads.append(workload)
        how = "has connected" if send else "is sampled from outside"
        log.info("%s %s, with pid %s", workload, how, peer.pid or hello.pid)
        return workload

    def _free_name(self, wanted: str, owner: str, hello: Hello) -> str:
        """Ranks of one run share a name. Another run of that name gets a suffix, the same on every node."""
        running = [each for each in self.workloads if each.owner == owner and each.ended_at is None]
        same_run = [each for each in running if (each.hello.name, each.hello.run) == (hello.name, hello.run)]
        taken = {each.name for each in running if each not in same_run or each.hello.rank == hello.rank}
        names = chain(
            (workload.name for workload in same_run),
            (wanted, f"{wanted}-{hello.run[:4]}") if hello.run else (wanted,),
            (f"{wanted}-{number}" for number in count(2)),
        )
        return next(name for name in names if name not in taken)

    def _make_room(self, among: Sequence[Workload]) -> None:
        ended = [workload for workload in among if workload.ended_at is not None]
        if not ended:
            raise Refused("too_many_workloads", "too many training processes; raise max_workloads")
        self.workloads.remove(min(ended, key=lambda workload: workload.ended_at or 0.0))

    def visible_to(self, tenant: Tenant) -> list[Workload]:
        return [workload for workload in self.workloads if tenant.sees(workload.peer.tenant.key)]

    def choose(self, tenant: Tenant, name: str | None, rank: int | None) -> Workload:
        """The process that `stepwatch profile` means: the lowest rank, unless it names one."""
        running = [workload for workload in self.visible_to(tenant) if workload.ended_at is None]
        if not running:
            raise Refused("no_workload", "no workload is running; start one with `stepwatch run -- COMMAND`")
        named = _named(running, name, tenant)
        if len({workload.full_name for workload in named}) != 1:
            problem = (
                "several workloads are running" if named else f"no workload is named {clean(name or '')}"
            )
            several_owners = len({workload.owner for workload in running}) > 1
            choices = sorted({each.full_name if several_owners else each.name for each in named or running})
            raise Refused("no_workload", f"{problem}; choose from: {', '.join(choices)}")
        if not (ranks := [workload for workload in named if rank in (None, workload.hello.rank)]):
            raise Refused("no_workload", f"rank {rank} of {named[0].name} is not on this node")
        return min(ranks, key=lambda workload: (workload.peer.tenant != tenant, workload.hello.rank))

    def owners_by_device(self) -> dict[str, set[str]]:
        owners: dict[str, set[str]] = {}
        for workload in self.workloads:
            if workload.device and workload.ended_at is None and workload.has_agent:
                owners.setdefault(workload.device.uuid, set()).add(workload.owner)
        return owners

    def devices_in_detail(self, now: float) -> set[str]:
        return {each.device.uuid for each in self.workloads if each.device and each.needs_detail(now)}

    def without_profiled_readings(self, sweep: Sweep, now: float) -> Sweep:
        return Sweep(self._profiled.hide(sweep.devices, self.workloads, now), sweep.sources)

    def advance(
        self,
        devices: Sequence[Device],
        now: float,
        settings: Settings,
        usage: Mapping[int, ProcessUsage] | None = None,
    ) -> None:
        self.workloads = [
            each
            for each in self.workloads
            if each.ended_at is None or now - each.ended_at < settings.keep_ended
        ]
        self.activities = {device.uuid: self.activities.get(device.uuid) or Activity() for device in devices}
        for each in devices:
            self.activities[each.uuid].add(each, now)
        placed = [(workload, self._device_of(workload, devices)) for workload in self.workloads]
        sharers: defaultdict[str, list[Workload]] = defaultdict(list)
        for workload, device in placed:
            if device and workload.ended_at is None:
                sharers[device.uuid].append(workload)
        for workload, device in placed:
            processes = (device.processes if device else None) or ()
            own = next((process for process in processes if process.pid == self._pid(workload)), None)
            claims = sharers[device.uuid] if device else []
            if own is not None:
                # The driver knows who is here, so another tenant's mere word takes nothing from this job.
                pids, tenant = {process.pid for process in processes}, workload.peer.tenant
                claims = [
                    other for other in claims if other.peer.tenant == tenant or self._pid(other) in pids
                ]
            users = max(1, len(claims))
            # A process that only holds memory there, as other ranks do on the first card, disturbs nothing.
            busy = sum(process is own or process.utilization != 0 for process in processes)
            if workload.ended_at is None:
                workload.usage = (usage or {}).get(workload.peer.pid or 0, workload.usage)
            workload.observe(
                device, own, self.activities[device.uuid] if device else None, shared=max(users, busy) > 1
            )
            workload.advance(now, settings, device_share=1 / users)

    def _device_of(self, workload: Workload, devices: Sequence[Device]) -> Device | None:
        """A process that is ending has let go of its device, which stays its own for its last seconds."""
        uuids = (
            self.opened.get(workload.peer.pid or 0),
            workload.device.uuid if workload.device else workload.report.device_uuid,
        )
        held = devices_listing(self._pid(workload), devices)
        held += [each for uuid in uuids for each in devices if each.uuid == uuid and each.kind != "cpu"]
        return device_of(workload.report, held, devices)

    def _pid(self, workload: Workload) -> int | None:
        """As drivers list it."""
        return workload.peer.pid if self._pids_match_drivers else None


def _is_same_process(workload: Workload, hello: Hello, peer: Peer) -> bool:
    if not workload.has_agent:
        return workload.peer.pid == peer.pid
    is_own = workload.peer.tenant == peer.tenant and workload.ended_at is not None
    return is_own and hello.process is not None and workload.hello.process == hello.process


def _named(workloads: Sequence[Workload], name: str | None, asker: Tenant) -> list[Workload]:
    """OWNER/NAME comes first, since a job can take any name. Of namesakes, the asker's own is meant."""
    if exact := [workload for workload in workloads if workload.full_name == name]:
        return exact
    named = [workload for workload in workloads if name in (None, workload.name)]
    own = {workload.owner for workload in named if workload.peer.tenant == asker}
    if own and len({workload.name for workload in named}) == 1:
        return [workload for workload in named if workload.owner in own]
    return named
