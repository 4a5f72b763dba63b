"""The daemon's periodic jobs, on APScheduler."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta, timezone

from apscheduler.events import EVENT_JOB_ERROR, JobExecutionEvent
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

log = logging.getLogger("stepwatch")

CLOCK_CHECK_SECONDS = 2.0


class _Beat(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own interval would list every run that was missed, millions if the clock jumps."""

    def __init__(self, seconds: float) -> None:
        self.interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous: datetime, now: datetime) -> datetime:
        return previous + self.interval * max(1, (now - previous) // self.interval + 1)


class Schedule:
    """Runs coroutine functions on the event loop. A job whose last run is still going is skipped."""

    def __init__(self, errors: Counter[str]) -> None:
        self._errors = errors
        logging.getLogger("apscheduler").setLevel(logging.CRITICAL)  # it logs every run
        self._scheduler = AsyncIOScheduler(
            timezone=timezone.utc,
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
        )
        self._scheduler.add_listener(self._note_failure, EVENT_JOB_ERROR)
        self._scheduler.start()
        self._clock_watch = asyncio.create_task(self._watch_clock())

    def plan(self, periods: Mapping[Callable[[], Awaitable[None]], float]) -> None:
        """Replaces the earlier plan. Each job first runs one period from now."""
        now = datetime.now(timezone.utc)
        for job, seconds in periods.items():
            first = now + timedelta(seconds=seconds)
            self._scheduler.add_job(
                job, _Beat(seconds), id=job.__name__, next_run_time=first, replace_existing=True
            )

    def close(self) -> None:
        self._clock_watch.cancel()
        self._scheduler.remove_all_jobs()  # the shutdown comes only with the loop's next turn
        self._scheduler.shutdown(wait=False)

    async def _watch_clock(self) -> None:
        """APScheduler goes by the wall clock, and would sleep through the time that it was set back."""
        while True:
            await asyncio.sleep(CLOCK_CHECK_SECONDS)
            now = datetime.now(timezone.utc)
            for job in self._scheduler.get_jobs():
                if job.next_run_time > now + 2 * job.trigger.interval:
                    job.modify(next_run_time=now)

    def _note_failure(self, event: JobExecutionEvent) -> None:
        if not isinstance(event.exception, asyncio.CancelledError):
            self._errors["scheduler"] += 1
            log.error("the job %s failed: %r\n%s", event.job_id, event.exception, event.traceback)
