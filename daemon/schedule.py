"""The daemon's periodic jobs, on APScheduler."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta, timezone

from apscheduler.schedulers.asyncio import AsyncIOScheduler

log = logging.getLogger("stepwatch")

CLOCK_CHECK_SECONDS = 5.0


class Schedule:
    def __init__(self, errors: Counter[str]) -> None:
        self._errors = errors
        # It warns whenever a run is skipped because the last one is still going, which is intended.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._scheduler = AsyncIOScheduler(
            timezone=timezone.utc, job_defaults={"coalesce": True, "misfire_grace_time": None}
        )
        self._scheduler.start()
        self._clock_check = asyncio.create_task(self._survive_clock_jumps())

    def every(self, seconds: float, job: Callable[[], Awaitable[None]], *, now: bool = False) -> None:
        """Also changes the interval of a job that is already planned."""
        self._scheduler.add_job(
            self._run,
            "interval",
            args=(job,),
            seconds=seconds,
            id=job.__name__,
            replace_existing=True,
            next_run_time=datetime.now(timezone.utc) + timedelta(seconds=0 if now else seconds),
        )

    def close(self) -> None:
        self._clock_check.cancel()
        self._scheduler.shutdown(wait=False)

    async def _run(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await job()
        except Exception:
            self._errors["scheduler"] += 1
            log.exception("the job %s failed", job.__name__)

    async def _survive_clock_jumps(self) -> None:
        """APScheduler goes by the wall clock, and would sleep through the time that it was set back."""
        while True:
            await asyncio.sleep(CLOCK_CHECK_SECONDS)
            now = datetime.now(timezone.utc)
            for job in self._scheduler.get_jobs():
                if job.next_run_time > now + 2 * job.trigger.interval:
                    job.modify(next_run_time=now)
