"""One process as seen from outside: bursts of its stacks, with what its thread was doing at each."""

import contextlib
import random
import re
import threading
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from pathlib import Path

import msgspec
import psutil

from stepwatch.daemon.host.cgroups import PROC
from stepwatch.daemon.outside import spy
from stepwatch.daemon.outside.threads import Stay, feeding_thread, threads_in
from stepwatch.records.wall import Doing, Sample, Stack

SAMPLES_A_LOOK = 4  # at the thread's state, which py-spy misreads across PID namespaces
NEAR_TRAINING_SECONDS = 2.0
_FOLDED_LINE = re.compile(r"\(([^();\n]*:\d+)\) (\d{1,9})$", re.MULTILINE)


class Target:
    def __init__(self, process: psutil.Process) -> None:
        self.process = process
        self.cpu_seconds = 0.0  # that its last burst cost
        self._thread = process.pid  # the one that fed the device in the last burst, by our own numbering
        self._stood_at: Stack | None = None  # where it waited for all of that burst

    def is_alive(self) -> bool:
        """False too if its id has gone to another process."""
        with contextlib.suppress(psutil.Error):
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        return False

    def burst(self, seconds: int, rate: int, stop: threading.Event, *, on_cpu: bool = False) -> list[Sample]:
        """Blocks. On the CPU a second py-spy tells Python code from operators. Raises Unreadable."""
        pid, began = self.process.pid, time.thread_time()
        kinds = [("--idle", "--threads", "--format=chrometrace"), ("--gil", "--format=raw")][: 1 + on_cpu]
        with contextlib.ExitStack() as cleanup:
            runs = [cleanup.enter_context(spy.recording(pid, seconds, rate, *kind)) for kind in kinds]
            looks, has_pool = [], on_cpu and "/jaxlib/" in _read(PROC / str(pid) / "maps")
            while not all(run.is_over() for run in runs):
                if stop.wait(random.uniform(0.5, 1.5) * SAMPLES_A_LOOK / rate):
                    return []
                looks.append((time.monotonic() - runs[0].began, self._computes(has_pool=has_pool)))
            trace, *holding = (run.result() for run in runs)
        try:
            thread = feeding_thread(threads_in(trace), pid)
        except msgspec.MsgspecError as error:
            raise spy.Unreadable(f"py-spy's output for process {pid} is damaged: {error}") from None
        samples = []
        if thread is not None:
            watched, self._thread = self._thread, self._own_id(thread.native_id)
            computing = _computing(thread.stays, looks if watched == self._thread else [], self._stood_at)
            self._stood_at = thread.stays[0].stack if list(computing.values()) == [False] else None
            samples = _samples(thread.stays, runs[0].began, rate, computing, _seconds_by_line(holding, rate))
        self.cpu_seconds = time.thread_time() - began + sum(run.cpu_seconds for run in runs)
        return samples

    def _computes(self, *, has_pool: bool) -> bool:
        """On the CPU, JAX computes on threads of its own while the job's thread waits."""
        tasks = PROC / str(self.process.pid) / "task"
        files = tasks.glob("*/stat") if has_pool else [tasks / str(self._thread) / "stat"]
        with contextlib.suppress(OSError):
            return any(_read(file).rpartition(")")[2][1:2] == "R" for file in files)
        return False

    def _own_id(self, native_id: int | None) -> int:
        tasks = PROC / str(self.process.pid) / "task"
        with contextlib.suppress(OSError):
            for task in (tasks / str(self._thread), tasks / str(native_id), *tasks.iterdir()):
                if re.search(rf"^(NSpid|Pid):.*\b{native_id}$", _read(task / "status"), re.MULTILINE):
                    return int(task.name)
        return self.process.pid


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _computing(
    stays: list[Stay], looks: list[tuple[float, bool]], stood_at: Stack | None
) -> dict[Stack, bool]:
    """By a vote, since a look and a sample are never of the same moment."""
    starts, votes = [stay.start for stay in stays], Counter[Stack]()
    for at, computes in looks:
        if starts[0] <= at < stays[-1].end:
            votes[stays[bisect_right(starts, at) - 1].stack] += 1 if computes else -1
    # A stack that came only once or twice is of short work, unless it is known to wait.
    # A process that dies cuts its last burst short, and must not seem to wake.
    stacks = {stay.stack for stay in stays}
    return {
        stack: votes[stack] + (-1.5 if stack.in_wait or stack == stood_at else 1.5) > 0 for stack in stacks
    }


def _seconds_by_line(folded: list[bytes], rate: int) -> defaultdict[str, float]:
    seconds = defaultdict[str, float](float)
    for line, count in _FOLDED_LINE.findall(b"".join(folded).decode(errors="replace")):
        seconds[line] += int(count) / rate
    return seconds


def _samples(
    stays: list[Stay],
    began: float,
    rate: int,
    computing: dict[Stack, bool],
    with_gil: defaultdict[str, float],
) -> list[Sample]:
    """`with_gil` has the seconds for which each line held it, and they are handed out to its samples."""
    training = [stay.start for stay in stays if stay.stack.trains]
    samples = []
    for start, end, stack in stays:
        count, line = max(1, round((end - start) * rate)), f"{stack.frames[0].file}:{stack.frames[0].line}"
        seconds = (end - start) / count
        for at in (start + number * seconds for number in range(count)):
            doing: Doing = "native" if computing[stack] else "waiting"
            if with_gil[line] > seconds / 2:
                with_gil[line], doing = with_gil[line] - seconds, "python"
            first, last = (bisect_left(training, at + side * NEAR_TRAINING_SECONDS) for side in (-1, 1))
            samples.append(Sample(began + at, seconds, stack, doing, near_training=first < last))
    return samples
