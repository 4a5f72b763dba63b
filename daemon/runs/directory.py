"""Gives each process its run, and links the attempts of a job. It remembers the node's latest processes."""

import hashlib
import uuid
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from stepwatch.daemon.host.tenants import Peer
from stepwatch.daemon.messages import Hello
from stepwatch.records.ranks import Member

REMEMBERED = 2000
# With no scheduler to say so, the same command after a failure is another attempt only for this long.
RETRY_SECONDS = 6 * 3600.0
START_SLACK_SECONDS = 2.0  # between two readings of when one process started


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]


class Directory:
    def __init__(self) -> None:
        self._members: dict[str, Member] = {}  # by process, the oldest first

    def remember(self, members: Iterable[Member]) -> None:
        self._members |= {member.process: member for member in members}
        if len(self._members) > REMEMBERED * 1.1:
            old = list(self._members.values())[:-REMEMBERED]
            for member in old:
                if member.ended_at is not None:
                    del self._members[member.process]

    def place(
        self, hello: Hello, peer: Peer, owner: str, name: str, now: float, *, has_agent: bool
    ) -> Member:
        """`now` is in Unix seconds. The result counts only once it is remembered."""
        process = _digest(peer.tenant.uid, has_agent, hello.process or uuid.uuid4())
        new = Member(
            process=process,
            tenant=peer.tenant.key,
            owner=owner,
            name=name,
            rank=hello.rank,
            world_size=hello.world_size,
            pid=peer.pid,
            agent=process if has_agent else None,
            started_at=max(0.0, now - hello.age),
            run=process,
            token=process,
            run_started_at=max(0.0, now - hello.age),
            job_id=process,
            attempt=max(1, hello.attempt),
            key=hello.run,
            job=hello.job,
            command=hello.command,
            launch=hello.launch,
        )
        if known := self._members.get(process) or self._seen_otherwise(new):
            if known.said_goodbye and known.ended_at is not None and not has_agent:
                return known  # it is slow to let go of its device
            agent = process if has_agent else known.agent
            if known.key == new.key or not has_agent:
                return replace(
                    known, tenant=new.tenant, agent=agent, ended_at=None, ending="running", error=None
                )
            new.process, new.started_at = known.process, known.started_at  # it has joined a group
            new.run = new.token = _digest(process, new.key)
        return _in_run(
            new, [each for each in self._members.values() if each.owner == owner and each is not known]
        )

    def _seen_otherwise(self, new: Member) -> Member | None:
        """The same process, if it was seen from outside and now has an agent, or the reverse."""
        for each in self._members.values():
            if new.pid and (each.pid, each.owner) == (new.pid, new.owner):
                is_as_old = abs(each.started_at - new.started_at) < START_SLACK_SECONDS
                if is_as_old and (None in (each.agent, new.agent) or each.agent == new.agent):
                    return each
        return None


def _in_run(new: Member, others: Sequence[Member]) -> Member:
    alike = _by_run(each for each in others if new.key and each.key == new.key)
    if peers := next((run for run in reversed(alike) if _takes(run, new)), None):
        shared = "run", "token", "run_started_at", "job_id", "attempt", "follows", "previous_error"
        return replace(new, **{field: getattr(peers[0], field) for field in shared})
    # Other nodes can work out only this id. A run that has no other nodes may take any.
    if new.key and not any(_is_running(run) or _is_whole(run) for run in alike):
        new.run = _digest(new.owner, new.key)
    new.job_id = _digest(new.owner, new.job or new.run)
    if previous := _earlier_attempt(others, new):
        new.job_id, new.follows = previous[0].job_id, previous[0].token
        new.attempt = max(new.attempt, previous[0].attempt + 1)
        new.previous_error = next((member.error for member in previous if member.error), None)
    elif any(each.job_id == new.job_id and each.ended_at is None for each in others):
        new.job_id = _digest(new.owner, new.run)  # runs side by side are no attempts of one job
    return new


def _by_run(members: Iterable[Member]) -> list[list[Member]]:
    runs: dict[str, list[Member]] = {}
    for member in members:
        runs.setdefault(member.token, []).append(member)
    return list(runs.values())


def _is_running(run: Sequence[Member]) -> bool:
    return any(member.ended_at is None for member in run)


def _is_whole(run: Sequence[Member]) -> bool:
    return len({member.rank for member in run}) >= run[0].world_size


def _takes(run: Sequence[Member], new: Member) -> bool:
    """A rank may be started again while the others go on. One that is late may find them all gone."""
    same_rank = [member for member in run if member.rank == new.rank]
    if _is_running(run):
        return not _is_running(same_rank)
    return not same_rank and any(new.started_at < (member.ended_at or 0.0) for member in run)


def _earlier_attempt(others: Sequence[Member], new: Member) -> list[Member] | None:
    """The last run of the same command that nothing has followed yet, if it came to a bad end."""
    if not (command := new.command or new.key):
        return None
    followed = {each.follows for each in others}
    same = (each for each in others if (each.job, each.command or each.key) == (new.job, command))
    for run in reversed(_by_run(each for each in same if each.token not in followed)):
        pause = new.started_at - max(member.ended_at or 0.0 for member in run)
        if not _is_running(run) and pause > -START_SLACK_SECONDS:
            has_failed = any(member.ending in ("failed", "killed") for member in run)
            is_retry = (has_failed or new.attempt > 1) and (new.job is not None or pause < RETRY_SECONDS)
            return run if is_retry else None
    return None
