"""The daemon's periodic jobs, on APScheduler."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime, timedelta, timezone

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

log = logging.getLogger("stepwatch")

CLOCK_CHECK_SECONDS = 5.0

Job = Callable[[], Awaitable[None]]


class _Beat(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own interval would list every run that was missed, millions if the clock jumps."""

    def __init__(self, seconds: float) -> None:
        self.interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous: datetime, now: datetime) -> datetime:
        return previous + self.interval * max(1, (now - previous) // self.interval + 1)


class Schedule:
    """Waking up costs more than most jobs do, so jobs with one period share a timer, and timers one beat."""

    def __init__(self, errors: Counter[str]) -> None:
        self._errors = errors
        self._running: dict[Job, asyncio.Task[None]] = {}
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it logs every run
        self._scheduler = AsyncIOScheduler(
            timezone=timezone.utc,
            executors={"default": DebugExecutor()},  # calls `start` at once, on the event loop
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )
        self._scheduler.start()
        self._clock_check = asyncio.create_task(self._survive_clock_jumps())

    def plan(self, periods: Mapping[Job, float]) -> None:
        """Replaces the earlier plan. Each job first runs one period from now."""
        by_period = defaultdict(list)
        for job, seconds in periods.items():
            by_period[seconds].append(job)
        self._scheduler.remove_all_jobs()
        now = datetime.now(timezone.utc)
        for seconds, jobs in by_period.items():
            self._scheduler.add_job(
                self.start,
                _Beat(seconds),
                args=(jobs,),
                next_run_time=now + timedelta(seconds=seconds),
            )

    def start(self, jobs: Sequence[Job]) -> None:
        """Skips a job whose last run is still going."""
        for job in jobs:
            if job not in self._running:
                self._running[job] = asyncio.create_task(self._run(job))

    def close(self) -> None:
        self._scheduler.remove_all_jobs()  # the shutdown comes only with the loop's next turn
        self._scheduler.shutdown(wait=False)
        for task in (self._clock_check, *self._running.values()):
            task.cancel()

    async def _run(self, job: Job) -> None:
        try:
            await job()
        except Exception:
            self._errors["scheduler"] += 1
            log.exception("the job %s failed", job.__name__)
        finally:
            del self._running[job]

    async def _survive_clock_jumps(self) -> None:
        """APScheduler goes by the wall clock, and would sleep through the time that it was set back."""
        while True:
            await asyncio.sleep(CLOCK_CHECK_SECONDS)
            now = datetime.now(timezone.utc)
            for job in self._scheduler.get_jobs():
                if job.next_run_time > now + 2 * job.trigger.interval:
                    job.modify(next_run_time=now)
