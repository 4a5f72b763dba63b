"""What is known about a job besides its trace. Durations are seconds; `None` is unknown."""

from pathlib import PureWindowsPath
from typing import Literal

from msgspec import Struct


class Site(Struct, frozen=True):
    """A line of the job's code."""

    file: str
    line: int
    function: str

    @property
    def where(self) -> str:
        """As in `train.py:41`. A trace may come from Windows."""
        return f"{PureWindowsPath(self.file).name}:{self.line}"


class Timer(Struct, frozen=True):
    """Host time in one always-on timer. Timers exclude each other."""

    seconds: float = 0.0
    calls: int = 0
    site: Site | None = None


class Timers(Struct, frozen=True):
    """Totals over a stretch of steps. `seconds` leaves out validation and the agent's own pauses."""

    steps: int = 0
    micro_batches: int = 0
    samples: int = 0
    seconds: float = 0.0
    input: Timer = Timer()
    gc: Timer = Timer()
    checkpoint: Timer = Timer()
    compile: Timer = Timer()

    @property
    def micro_batches_a_step(self) -> float:
        return self.micro_batches / self.steps if self.steps > 0 and self.micro_batches > 0 else 1.0


class HostLoad(Struct, frozen=True, kw_only=True):
    """How the kernel's scheduler has lately treated a process."""

    delay_ratio: float = 0.0  # of the time, its main thread was runnable and had no core
    delayed_seconds: float = 0.0  # for which that has been noticeable
    # These three are read only while it is delayed, and are of all its threads.
    runnable_threads: float = 1.0
    used_cores: float | None = None
    slice_seconds: float | None = None  # for which a thread runs at a time
    allowed_cores: int | None = None  # by its affinity
    quota_cores: float | None = None
    throttled_ratio: float = 0.0  # of its cgroup's periods
    pressure_ratio: float | None = None  # of the time, some thread of its cgroup had no core
    children: int = 0
    children_cores: float = 0.0

    @property
    def usable_cores(self) -> float | None:
        return min(filter(None, (self.allowed_cores, self.quota_cores)), default=None)


# Each has an entry in `analysis/trainers.py`.
TrainerName = Literal["transformers", "lightning", "ultralytics", "deepspeed"]


class JobFacts(Struct, frozen=True):
    """How the job is set up, for advice that quotes it."""

    device: str = "cpu"  # as torch names it: "cpu", "cuda", "npu", ...
    device_name: str | None = None
    torch_version: str | None = None
    rank: int = 0
    world_size: int = 1
    loader_workers: int | None = None
    pin_memory: bool | None = None
    persistent_workers: bool | None = None
    prefetch_factor: int | None = None
    batch_size: int | None = None
    tf32: bool | None = None
    compiled: bool = False
    cuda_graphs: bool = False
    idle_cores: float | None = None
    peer_group: str | None = None  # the same for ranks of one run that hold the same parameters
    device_known: bool = True  # if not, `device` is a default, and the daemon looks for the process's device
    trains: bool = True  # it has an optimiser, or marks its steps
    worker_restart_seconds: float = 0.0  # in the loader's latest epoch
    worker_restart_ratio: float = 0.0
    loader_site: Site | None = None  # where that loader was made
    anomaly_site: Site | None = None  # where anomaly detection was turned on
    blocking_variable: str | None = None  # one that is set, and makes each launch wait
    recompiles: int = 0  # the steps after the first in which the compiler ran
    # The daemon adds these, as it does `idle_cores`.
    host: HostLoad | None = None
    trainer: TrainerName | None = None
    exchange_ratio: float | None = None  # on the CPU, of the steps' stack samples, those in collectives


class DeviceCounters(Struct, frozen=True):
    """Means, from 0 to 1, of the job's device outside windows. Absent when the device is shared."""

    utilization: float | None = None
    graphics_active: float | None = None
    sm_active: float | None = None
    tensor_active: float | None = None
    fp32_active: float | None = None
    dram_active: float | None = None
    clock_ratio: float | None = None  # SM clock over its maximum
    throttle_reasons: tuple[str, ...] = ()  # those active in most readings
    memory_used: float | None = None

    def while_busy(self, name: str) -> float | None:
        """A counter's mean over the time in which kernels ran."""
        activity: float | None = getattr(self, name)
        return None if activity is None or not self.utilization else activity / self.utilization


class MemoryPoint(Struct, frozen=True):
    """The allocator at one moment, on a monotonic clock."""

    seconds: float
    allocated_bytes: int
    reserved_bytes: int
    peak_bytes: int


class Frame(Struct, frozen=True, array_like=True):
    file: str
    line: int
    function: str
    origin: Literal["user", "library", "stdlib", "torch"]  # `torch` stands for any framework


class Range(Struct, frozen=True, array_like=True):
    """A stretch of the training thread that the agent stamped, in Unix nanoseconds.

    `section` and `user` (a `record_function`) carry the job's own names and may nest. The others
    are named after their kind. `optimizer` starts no earlier than the last backward pass ended.
    """

    kind: str  # input, backward, optimizer, gc, checkpoint, compile, section or user
    name: str
    start_ns: int
    end_ns: int


class WindowRecord(Struct, frozen=True):
    """What the agent noted during a window. A stored trace holds it under the key `stepwatch`."""

    first_step: int
    # Unix nanoseconds on the host: the window's start, then the end of each unit. The device's queue
    # is empty at the start, so with two or more units the first is a warm-up.
    marks_ns: tuple[int, ...]
    # `micro_batch` when steps are too long for whole ones, `fragment` when one of those is too.
    unit: Literal["step", "micro_batch", "fragment"] = "step"
    operators: bool = False
    thread_id: int = 0  # the training thread's native id
    pid: int = 0
    baseline: Timers = Timers()  # the latest steps before the window, with no profiler
    steady_step_seconds: float = 0.0  # the usual one of those, without their stalls
    facts: JobFacts = JobFacts()
    counters: DeviceCounters | None = None  # added by the daemon, over the baseline's stretch
    ranges: tuple[Range, ...] = ()
    frames: tuple[Frame, ...] = ()
    stacks: tuple[tuple[int, ...], ...] = ()  # indices into `frames`, innermost first
    samples: tuple[tuple[int, int], ...] = ()  # Unix nanoseconds, and an index into `stacks`
