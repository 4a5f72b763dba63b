"""What the store keeps of one process. A run's summary is made of these. Moments are Unix seconds."""

from msgspec import Struct

from stepwatch.records.analysis import Finding, Phase, Shares
from stepwatch.records.distributed import Straggler
from stepwatch.records.runs import Ending, Event, Rank, RunError, RunPart
from stepwatch.records.wall import Line


class Member(Struct, kw_only=True):
    """A process's place in its run. Only its ending changes."""

    process: str  # the same whenever it connects
    tenant: str
    owner: str
    name: str
    rank: int = 0
    world_size: int = 1
    pid: int | None = None  # where the daemon can see it
    agent: str | None = None  # what its agent goes by. `process` differs if it was first seen from outside
    started_at: float
    ended_at: float | None = None
    ending: Ending = "running"
    error: RunError | None = None
    said_goodbye: bool = False  # its agent told of its end

    run: str
    token: str  # tells its run from an earlier one on this node to which the launcher gave the same id
    run_started_at: float
    job_id: str
    attempt: int = 1
    follows: str | None = None  # the token of the attempt before
    previous_error: RunError | None = None

    # The digests of its `hello`.
    key: str | None = None
    job: str | None = None
    command: str | None = None
    launch: str | None = None


class RankRecord(Struct, frozen=True, kw_only=True):
    member: Member
    rank: Rank
    node: str = ""
    script: str = ""
    folder: str = ""
    scheduler: dict[str, str] = {}
    ledger_by_phase: dict[Phase, Shares] = {}
    lines: tuple[Line, ...] = ()
    worst: tuple[Finding, ...] = ()  # for each cause, the live finding at its largest
    straggler: Straggler | None = None  # the latest that it waited for
    parts: tuple[RunPart, ...] = ()
    events: tuple[Event, ...] = ()
    first_step_at: float | None = None
    checkpoint_at: float | None = None
    checkpoint_steps: int = 0
