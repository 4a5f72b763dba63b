"""Puts the daemon together. All its state lives on one event loop; other threads see only snapshots."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future

from msgspec.structs import replace

from stepwatch import __version__
from stepwatch.daemon import notify
from stepwatch.daemon.clients import Clients
from stepwatch.daemon.holds import Holds
from stepwatch.daemon.intake import Intake
from stepwatch.daemon.listener import bind_socket
from stepwatch.daemon.own_memory import OwnMemory
from stepwatch.daemon.owners import agent_coverage, in_host_pid_namespace
from stepwatch.daemon.peaks import StoredPeaks
from stepwatch.daemon.sampling import Sampling
from stepwatch.daemon.schedule import Schedule
from stepwatch.daemon.settings import FIELDS, Settings
from stepwatch.daemon.store import Store
from stepwatch.daemon.toml_file import SettingsError
from stepwatch.daemon.web import WebServer
from stepwatch.daemon.worker_threads import start_workers
from stepwatch.daemon.workloads import Workloads
from stepwatch.model import Health, Snapshot

log = logging.getLogger("stepwatch")

HOST_SAMPLES_APART = 5
TIDYING_SAMPLES_APART = 60
GRANTS_SECONDS = 5.0
RETENTION_SECONDS = 600.0


class Daemon:
    def __init__(self, load_settings: Callable[[], Settings]) -> None:
        self._load_settings = load_settings
        self.settings = load_settings()
        self._started_at = time.time()
        self._errors = Counter({"analyser": 0, "store": 0, "scheduler": 0})
        self._holds = Holds(self.settings.state_dir)
        self._workloads = Workloads(pids_match_drivers=in_host_pid_namespace(), holds=self._holds)
        self._stored_peaks = StoredPeaks(self.settings.state_dir)
        self._peaks = self._stored_peaks.by_uuid()
        self._systemd = notify.Notifier()
        self._memory = OwnMemory()
        self._device_turn = asyncio.Lock()

    async def run(self) -> None:
        """Until SIGTERM or SIGINT. Raises SettingsError or StoreError if it cannot start."""
        stopped, loop = asyncio.Event(), asyncio.get_running_loop()
        self._workers = start_workers()
        loop.set_default_executor(self._workers)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopped.set)
        loop.add_signal_handler(signal.SIGHUP, self._reload)

        async with contextlib.AsyncExitStack() as cleanup:
            listener = cleanup.enter_context(bind_socket(self.settings.socket))
            cleanup.callback(self.settings.socket.unlink, missing_ok=True)
            store = cleanup.enter_context(contextlib.closing(Store(self.settings.state_dir)))
            cleanup.callback(self._holds.save)
            web = cleanup.enter_context(WebServer(self.settings, lambda: self.snapshot, store))
            self._intake = Intake(store, lambda: self.settings, self._errors)
            cleanup.push_async_callback(self._intake.close)
            self._clients = Clients(
                self._workloads,
                self._intake,
                store,
                lambda: self.settings,
                lambda: self.snapshot,
                self._pause,
            )
            cleanup.push_async_callback(self._clients.disconnect_all)
            self._sampling = cleanup.enter_context(
                contextlib.closing(Sampling(self.settings.sample_interval))
            )
            self._schedule = cleanup.enter_context(contextlib.closing(Schedule(self._errors)))

            # Ready means that the first scrape already shows the devices.
            first = asyncio.gather(asyncio.wrap_future(self._sample_host()), self._sample_first())
            await asyncio.wait((first, asyncio.ensure_future(stopped.wait())), return_when="FIRST_COMPLETED")
            if stopped.is_set():
                first.cancel()
                return
            first.result()
            self._publish()
            self._plan_jobs()
            self._intake.resume()
            server = await loop.create_unix_server(self._clients.protocol, sock=listener, backlog=1024)
            cleanup.callback(server.close)
            web.start()
            cleanup.callback(web.shutdown)
            log.info("ready: metrics at %s/metrics, socket at %s", web.url, self.settings.socket)
            self._systemd.send("READY=1")
            watchdog = asyncio.create_task(self._systemd.feed_watchdog(lambda: self._ailment(web)))
            cleanup.callback(watchdog.cancel)
            await stopped.wait()
            self._systemd.send("STOPPING=1")
        log.info("stopped")

    def _plan_jobs(self) -> None:
        settings = self.settings
        interval = settings.sample_interval
        # Steering comes first: it would only contend with the others' threads.
        self._schedule.plan(
            {
                self._steer_windows: min(1.0, interval),
                self._begin_sweep: interval,
                self._sample_host: interval * HOST_SAMPLES_APART,
                self._sample_grants: min(GRANTS_SECONDS, interval * 5),
                self._give_back_memory: interval * TIDYING_SAMPLES_APART,
                self._intake.expire: min(RETENTION_SECONDS, settings.trace_retention),
            }
        )
        self._schedule.start([self._intake.enforce_quota])

    def _reload(self) -> None:
        try:
            loaded = self._load_settings()
        except SettingsError as error:
            log.error("not reloaded, so the settings stay as they were: %s", error)
            return
        changed = [name for name in FIELDS if getattr(loaded, name) != getattr(self.settings, name)]
        fixed = [name for name in changed if FIELDS[name].metadata["restart"]]
        if fixed:
            log.warning("a change of %s needs a restart", ", ".join(fixed))
        live = {name: getattr(loaded, name) for name in changed if name not in fixed}
        self.settings = dataclasses.replace(self.settings, **live)
        self._plan_jobs()
        log.info("reloaded: %s changed", ", ".join(live) or "nothing")

    async def _ailment(self, web: WebServer) -> str | None:
        address = web.socket.getsockname()[:2]
        return await notify.ailment(self.snapshot.taken_at, self.settings.sample_interval, address)

    async def _pause(self, seconds: float) -> bool:
        """Whether the driver is free. No seconds end the pause."""
        sampler = self._sampling.sampler
        if not seconds:
            async with self._sampler_to_a_thread():
                await asyncio.to_thread(sampler.resume)
            return True
        log.info("letting go of the driver for %g s", seconds)
        async with self._sampler_to_a_thread():
            released = await asyncio.to_thread(sampler.pause, seconds)
        await self._sample_devices()  # so that the next scrape already shows the pause
        return released

    async def _sample_first(self) -> None:
        if polling := self._sample_grants():
            await asyncio.wrap_future(polling)
        await self._sample_devices()

    def _sample_grants(self) -> Future[None] | None:
        schedulers, settings = self._sampling.schedulers, self.settings
        return self._workers.submit(schedulers.poll, settings) if schedulers.worth_polling(settings) else None

    def _begin_sweep(self) -> Awaitable[None] | None:
        if self._device_turn.locked() or self._sampling.ask(self.settings.sample_interval, self._on_answer):
            return None
        return self._sample_devices()

    def _on_answer(self) -> None:
        self._schedule.start([self._end_sweep])

    def _end_sweep(self) -> Awaitable[None] | None:
        if not self._sampling.take_answer(self._workloads.owners_by_device()):
            return self._sample_devices()
        self._use_sweep()
        return None

    @contextlib.asynccontextmanager
    async def _sampler_to_a_thread(self) -> AsyncIterator[None]:
        async with self._device_turn:
            self._sampling.stop_watching()
            yield

    async def _sample_devices(self) -> None:
        async with self._sampler_to_a_thread():
            agents = self._workloads.owners_by_device()
            await asyncio.to_thread(self._sampling.sample_devices, agents, self.settings)
        self._use_sweep()

    def _use_sweep(self) -> None:
        self._sampling.sweep = self._workloads.without_profiled_readings(
            self._sampling.sweep, time.monotonic()
        )
        for trainer in self._workloads.trainers:
            if trainer.ended_at is None:
                trainer.usage = self._sampling.usage.get(trainer.peer.pid or 0, trainer.usage)
        self._workloads.advance(self._sampling.sweep.devices, time.monotonic(), self.settings)
        self._memory.note(len(self._workloads.trainers))
        self._publish()

    async def _give_back_memory(self) -> None:
        self._memory.give_back(len(self._workloads.trainers))

    def _sample_host(self) -> Future[None]:
        running = [trainer for trainer in self._workloads.trainers if trainer.ended_at is None]
        return self._workers.submit(self._read_host, [t.peer.pid for t in running if t.peer.pid])

    def _read_host(self, pids: list[int]) -> None:
        self._peaks = self._stored_peaks.by_uuid()
        self._sampling.sample_host(pids)

    def _steer_windows(self) -> Awaitable[None] | None:
        for trainer in self._workloads.trainers:
            trainer.steer(time.monotonic(), self.settings)
        return asyncio.to_thread(self._holds.save) if self._holds.unsaved else None

    def _publish(self) -> None:
        now, sampling = time.monotonic(), self._sampling
        coverage = agent_coverage(sampling.sweep.devices, self._workloads.owners_by_device())
        self.snapshot = Snapshot(
            taken_at=now,
            health=Health(
                version=__version__,
                started_at=self._started_at,
                overhead_budget=self.settings.overhead_budget,
                usage=sampling.usage.get(os.getpid()),
                errors=dict(self._errors),
                refusals=dict(self._clients.refusals),
                stored_trace_bytes=self._intake.stored_bytes,
            ),
            devices=sampling.sweep.devices,
            sources=(*sampling.sweep.sources, sampling.host_source),
            holders=sampling.holders,
            host=sampling.host and replace(sampling.host, agent_coverage=coverage),
            workloads=tuple(trainer.snapshot(now) for trainer in self._workloads.trainers),
            peaks=self._peaks,
            hide_lines=self.settings.hide_lines,
            top_kernels=self.settings.top_kernels,
            dcgm_hostname_label=self.settings.dcgm_hostname_label if self.settings.dcgm_metrics else None,
            npu_exporter_metrics=self.settings.npu_exporter_metrics,
        )
