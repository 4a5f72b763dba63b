"""The training processes of this node: who is admitted, under which name, and on which device."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, count

from stepwatch.agent import wire
from stepwatch.daemon.holds import Holds
from stepwatch.daemon.messages import Hello, clean
from stepwatch.daemon.npu_jobs import ProfiledNpus, npu_of
from stepwatch.daemon.owner_processes import allocation_of
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.tenants import Peer, Tenant
from stepwatch.daemon.trainer import Trainer
from stepwatch.readings import Device, Sweep

log = logging.getLogger("stepwatch")


class Refused(Exception):
    """A client's request that is not carried out. `reason` is a metric label."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Workloads:
    def __init__(self, *, pids_match_drivers: bool, holds: Holds | None = None) -> None:
        self.trainers: list[Trainer] = []
        self._holds = holds or Holds()
        self._pids_match_drivers = pids_match_drivers
        self._profiled_npus = ProfiledNpus(pids_match_drivers=pids_match_drivers)

    def admit(
        self, hello: Hello, peer: Peer, send: Callable[[wire.Message], None], now: float, settings: Settings
    ) -> Trainer:
        owner = allocation_of(peer.tenant.uid, peer.place, settings).owner
        name = self._free_name(clean(hello.name).strip() or "unnamed", owner, hello)
        # A restarted rank takes over its series, and its counters start again from zero.
        self.trainers = [
            t for t in self.trainers if (t.name, t.owner, t.hello.rank) != (name, owner, hello.rank)
        ]
        own = [t for t in self.trainers if t.peer.tenant.quota_key == peer.tenant.quota_key]
        share = settings.max_workloads if peer.tenant.sees_all else max(1, settings.max_workloads // 2)
        if len(own) >= share:
            self._make_room(own)
        elif len(self.trainers) >= settings.max_workloads:
            self._make_room(self.trainers)
        trainer = Trainer(name, owner, hello, peer, send, now, self._holds)
        self.trainers.append(trainer)
        log.info("%s has connected, with pid %s", trainer, peer.pid or hello.pid)
        return trainer

    def _free_name(self, wanted: str, owner: str, hello: Hello) -> str:
        """Ranks of one run share a name. Another run of that name gets a suffix, the same on every node."""
        running = [t for t in self.trainers if t.owner == owner and t.ended_at is None]
        same_run = [t for t in running if (t.hello.name, t.hello.run) == (hello.name, hello.run)]
        taken = {t.name for t in running if t not in same_run or t.hello.rank == hello.rank}
        names = chain(
            (trainer.name for trainer in same_run),
            (wanted, f"{wanted}-{hello.run[:4]}") if hello.run else (wanted,),
            (f"{wanted}-{number}" for number in count(2)),
        )
        return next(name for name in names if name not in taken)

    def _make_room(self, among: Sequence[Trainer]) -> None:
        ended = [trainer for trainer in among if trainer.ended_at is not None]
        if not ended:
            raise Refused("too_many_workloads", "too many training processes; raise max_workloads")
        self.trainers.remove(min(ended, key=lambda trainer: trainer.ended_at or 0.0))

    def visible_to(self, tenant: Tenant) -> list[Trainer]:
        return [trainer for trainer in self.trainers if tenant.sees(trainer.peer.tenant.key)]

    def choose(self, tenant: Tenant, name: str | None, rank: int | None) -> Trainer:
        """The process that `stepwatch profile` means: the lowest rank, unless it names one."""
        running = [trainer for trainer in self.visible_to(tenant) if trainer.ended_at is None]
        if not running:
            raise Refused("no_workload", "no workload is running; start one with `stepwatch run -- COMMAND`")
        named = _named(running, name, tenant)
        if len({trainer.full_name for trainer in named}) != 1:
            problem = (
                "several workloads are running" if named else f"no workload is named {clean(name or '')}"
            )
            several_owners = len({trainer.owner for trainer in running}) > 1
            choices = sorted({t.full_name if several_owners else t.name for t in named or running})
            raise Refused("no_workload", f"{problem}; choose from: {', '.join(choices)}")
        if not (ranks := [trainer for trainer in named if rank in (None, trainer.hello.rank)]):
            raise Refused("no_workload", f"rank {rank} of {named[0].name} is not on this node")
        return min(ranks, key=lambda trainer: (trainer.peer.tenant != tenant, trainer.hello.rank))

    def owners_by_device(self) -> dict[str, set[str]]:
        owners: dict[str, set[str]] = {}
        for trainer in self.trainers:
            if trainer.device and trainer.ended_at is None:
                owners.setdefault(trainer.device.uuid, set()).add(trainer.owner)
        return owners

    def without_profiled_readings(self, sweep: Sweep, now: float) -> Sweep:
        return Sweep(self._profiled_npus.hide(sweep.devices, self.trainers, now), sweep.sources)

    def advance(self, devices: Sequence[Device], now: float, settings: Settings) -> None:
        self.trainers = [
            t for t in self.trainers if t.ended_at is None or now - t.ended_at < settings.keep_ended
        ]
        placed = [(trainer, _device_of(trainer, self._pid(trainer), devices)) for trainer in self.trainers]
        sharers: defaultdict[str, list[Trainer]] = defaultdict(list)
        for trainer, device in placed:
            if device and trainer.ended_at is None:
                sharers[device.uuid].append(trainer)
        for trainer, device in placed:
            processes = (device.processes if device else None) or ()
            own = next((process for process in processes if process.pid == self._pid(trainer)), None)
            claims = sharers[device.uuid] if device else []
            if own is not None:
                # The driver knows who is here, so another tenant's mere word takes nothing from this job.
                pids, tenant = {process.pid for process in processes}, trainer.peer.tenant
                claims = [
                    other for other in claims if other.peer.tenant == tenant or self._pid(other) in pids
                ]
            users = max(1, len(claims))
            # A process that only holds memory there, as other ranks do on the first card, disturbs nothing.
            busy = sum(process is own or process.utilization != 0 for process in processes)
            trainer.observe(device, own, shared=max(users, busy) > 1)
            trainer.advance(now, settings, device_share=1 / users)

    def _pid(self, trainer: Trainer) -> int | None:
        """As drivers list it."""
        return trainer.peer.pid if self._pids_match_drivers else None


def _named(trainers: Sequence[Trainer], name: str | None, asker: Tenant) -> list[Trainer]:
    """OWNER/NAME comes first, since a job can take any name. Of namesakes, the asker's own is meant."""
    if exact := [trainer for trainer in trainers if trainer.full_name == name]:
        return exact
    named = [trainer for trainer in trainers if name in (None, trainer.name)]
    own = {trainer.owner for trainer in named if trainer.peer.tenant == asker}
    if own and len({trainer.name for trainer in named}) == 1:
        return [trainer for trainer in named if trainer.owner in own]
    return named


def _device_of(trainer: Trainer, pid: int | None, devices: Sequence[Device]) -> Device | None:
    """A GPU by UUID alone: CUDA, the driver and the device files all number the cards differently."""
    if trainer.report.facts.device == "cpu":
        return next((device for device in devices if device.kind == "cpu"), None)
    if trainer.report.facts.device == "npu":
        return npu_of(pid, devices)
    wanted = _bare(trainer.report.device_uuid or "")
    return next((device for device in devices if _bare(device.uuid) == wanted), None)


def _bare(uuid: str) -> str:
    return uuid.lower().removeprefix("gpu-").removeprefix("mig-")
