"""Takes a closed window from the socket to the analyser, the store and its workload."""

import asyncio
import logging
import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from stepwatch.analysis.compare import compare
from stepwatch.analysis.results import Analysis
from stepwatch.analysis.roofline import under_roofs
from stepwatch.daemon.analyser import PACKED_TRACE, RAW_TRACE, RECORD, Analyser, AnalysisFailed, Context
from stepwatch.daemon.messages import WindowClosed, clean
from stepwatch.daemon.peaks import StoredPeaks
from stepwatch.daemon.settings import Settings
from stepwatch.daemon.store import Store, StoredWindow
from stepwatch.daemon.trainer import MAX_WAITING_ANALYSES, Demand, Trainer
from stepwatch.daemon.workloads import Refused
from stepwatch.model import WindowSummary

log = logging.getLogger("stepwatch")

TRANSFER_SECONDS = 120.0
# The stretch of device counters that a window carries; the agent's baseline is about as long.
COUNTER_SECONDS = 10.0


class Intake:
    def __init__(self, store: Store, settings: Callable[[], Settings], errors: Counter[str]) -> None:
        self.stored_bytes = 0
        self._store = store
        self._settings = settings
        self._errors = errors
        self._analyser = Analyser()
        self._peaks = StoredPeaks(settings().state_dir)
        self._store_turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    async def receive(self, trainer: Trainer, window: WindowClosed, reader: asyncio.StreamReader) -> None:
        if trainer.waiting_analyses > 2 * MAX_WAITING_ANALYSES:
            raise Refused("too_many_windows", "windows came faster than they were asked for")
        if window.trace_bytes > self._settings().max_trace_size:
            raise Refused("too_large", "a trace is larger than max_trace_size")
        folder = None
        if window.outcome == "ok":
            try:
                folder = self._store.scratch_folder()
                await asyncio.wait_for(_save_files(reader, window, folder), TRANSFER_SECONDS)
            except BaseException as error:
                if folder is not None:
                    shutil.rmtree(folder, ignore_errors=True)
                lost = replace(window, outcome="failed", detail=f"the trace did not arrive: {error!r}")
                self._accept(trainer, lost, None)
                raise
        self._accept(trainer, window, folder)

    def _accept(self, trainer: Trainer, window: WindowClosed, folder: Path | None) -> None:
        trainer.window_closed(window, time.monotonic())
        demand = None
        if window.reason == "demand":
            demand, trainer.demand = trainer.demand, None
        trainer.waiting_analyses += 1
        task = asyncio.create_task(self._process(trainer, window, folder, demand))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _process(
        self, trainer: Trainer, window: WindowClosed, folder: Path | None, demand: Demand | None
    ) -> None:
        try:
            summary = WindowSummary(
                closed_at=time.time(),
                first_step=window.first_step,
                reason=window.reason,
                outcome=window.outcome,
                detail=clean(window.detail, 200),
                cost_seconds=window.cost_seconds,
            )
            analysis = None
            if folder is not None:
                summary, analysis = await self._analyse(trainer, summary, folder)
            stored = await self._keep(
                StoredWindow(
                    tenant=trainer.peer.tenant.key,
                    owner=trainer.owner,
                    workload=trainer.name,
                    rank=trainer.hello.rank,
                    summary=summary,
                    analysis=analysis,
                    trace=str(folder / PACKED_TRACE) if folder and analysis else None,
                )
            )
            trainer.window_judged(stored.summary, analysis)
            if summary.outcome != "ok":
                log.info("%s: a window's outcome is %s: %s", trainer, summary.outcome, summary.detail)
            if demand is not None and not demand.answer.done():
                demand.answer.set_result(stored)
        finally:
            trainer.waiting_analyses -= 1
            if folder is not None:
                shutil.rmtree(folder, ignore_errors=True)

    async def _analyse(
        self, trainer: Trainer, summary: WindowSummary, folder: Path
    ) -> tuple[WindowSummary, Analysis | None]:
        settings = self._settings()
        context = Context(trainer.counters(COUNTER_SECONDS), trainer.facts.idle_cores)
        try:
            analysis = await self._analyser.analyse(
                folder, context, seconds=settings.analysis_timeout, memory_bytes=settings.analysis_memory
            )
        except (AnalysisFailed, OSError) as error:
            self._errors["analyser"] += 1
            return replace(summary, outcome="failed", detail=clean(str(error), 200)), None
        if analysis.roofline is not None:
            analysis = under_roofs(analysis, self._peaks.roofs_of(analysis.device_name))
        summary = replace(summary, kernel_count=analysis.kernel_count, cause=analysis.cause)
        if analysis.defect is not None:
            return replace(summary, outcome="poor", detail=analysis.defect), analysis
        if summary.reason == "triggered" and trainer.last_good is not None:
            summary = replace(summary, change=clean(compare(trainer.last_good, analysis).summary, 500))
            log.info("%s, against its last good window: %s", trainer, summary.change)
        return summary, analysis

    async def _keep(self, window: StoredWindow) -> StoredWindow:
        try:
            async with self._store_turn:
                window = await asyncio.to_thread(self._store.add, window)
        except (OSError, sqlite3.Error) as error:
            self._store_failed(error)
            return replace(window, trace=None)
        if window.trace is not None:
            await self.enforce_quota()
        return window

    async def enforce_quota(self) -> None:
        settings = self._settings()
        try:
            async with self._store_turn:
                self.stored_bytes = await asyncio.to_thread(
                    self._store.enforce_quota,
                    max_bytes=settings.trace_quota,
                    trace_seconds=settings.trace_retention,
                    history_seconds=settings.history_retention,
                )
        except (OSError, sqlite3.Error) as error:
            self._store_failed(error)

    def _store_failed(self, error: Exception) -> None:
        self._errors["store"] += 1
        log.warning("the store failed: %s", error)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _save_files(reader: asyncio.StreamReader, window: WindowClosed, folder: Path) -> None:
    for name, remaining in ((RECORD, window.record_bytes), (RAW_TRACE, window.trace_bytes)):
        with (folder / name).open("wb") as file:
            while remaining:
                remaining -= file.write(await reader.readexactly(min(remaining, 1 << 18)))
