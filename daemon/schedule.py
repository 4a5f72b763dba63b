"""The daemon's periodic jobs, on APScheduler."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any

from apscheduler.executors.base import BaseExecutor
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

log = logging.getLogger("stepwatch")

_LONGEST_SLEEP_SECONDS = 2.0

# It returns what is left of it: a coroutine, a thread's future, whose end need not wake the loop, or nothing.
Job = Callable[[], Awaitable[None] | Future[None] | None]
_Run = asyncio.Future[None] | Future[None]


class _Beat(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own interval would list every run that was missed, millions if the clock jumps."""

    def __init__(self, seconds: float) -> None:
        self.interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous: datetime, now: datetime) -> datetime:
        return previous + self.interval * max(1, (now - previous) // self.interval + 1)


class _AtOnce(BaseExecutor):  # type: ignore[misc]
    """Calls a job on the event loop, without the counts, events and log records that nothing here reads."""

    def submit_job(self, job: Any, run_times: object) -> None:
        job.func(*job.args)

    _do_submit_job = submit_job


class _Scheduler(AsyncIOScheduler):  # type: ignore[misc]
    def _start_timer(self, wait_seconds: float | None) -> None:
        """APScheduler's own timer wakes the loop a second time, as if from another thread."""
        self._stop_timer()
        if wait_seconds is None:
            return
        if wait_seconds > _LONGEST_SLEEP_SECONDS:
            self._survive_clock_jump()
        self._timeout = self._eventloop.call_later(min(wait_seconds, _LONGEST_SLEEP_SECONDS), self._on_time)

    def _on_time(self) -> None:
        self._timeout = None
        self._start_timer(self._process_jobs())

    def _survive_clock_jump(self) -> None:
        """APScheduler goes by the wall clock, and would sleep through the time that it was set back."""
        now = datetime.now(timezone.utc)
        for job in self.get_jobs():
            if job.next_run_time > now + 2 * job.trigger.interval:
                job.modify(next_run_time=now)


class Schedule:
    """Waking up costs more than most jobs do, so jobs with one period share a timer, and timers one beat."""

    def __init__(self, errors: Counter[str]) -> None:
        self._errors = errors
        self._running: dict[Job, _Run] = {}
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it logs every run
        self._scheduler = _Scheduler(
            timezone=timezone.utc,
            executors={"default": _AtOnce()},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )
        self._scheduler.start()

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
            try:
                if job not in self._running and (rest := job()):
                    task = rest if isinstance(rest, Future) else asyncio.ensure_future(rest)
                    self._running[job] = task
                    task.add_done_callback(partial(self._finish, job))
            except Exception as error:
                self._note_failure(job, error)

    def close(self) -> None:
        self._scheduler.remove_all_jobs()  # the shutdown comes only with the loop's next turn
        self._scheduler.shutdown(wait=False)
        for task in list(self._running.values()):
            task.cancel()

    def _finish(self, job: Job, task: _Run) -> None:
        del self._running[job]
        if not task.cancelled() and (error := task.exception()):
            self._note_failure(job, error)

    def _note_failure(self, job: Job, error: BaseException) -> None:
        self._errors["scheduler"] += 1
        log.error("the job %s failed", job.__name__, exc_info=error)
