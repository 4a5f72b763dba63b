"""Puts the daemon together. All its state lives on one event loop; other threads see only snapshots."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from stepwatch import __version__
from stepwatch.config.files import SettingsError
from stepwatch.daemon import systemd
from stepwatch.daemon.archive.archive import UPDATES_PER_INTERVAL, Archive
from stepwatch.daemon.host.tenants import Tenant
from stepwatch.daemon.ingest.pipeline import Intake
from stepwatch.daemon.limits import Refused
from stepwatch.daemon.outside.watch import OutsideWatch
from stepwatch.daemon.owners.attribution import agent_coverage, in_host_pid_namespace
from stepwatch.daemon.runs.log import RunLog
from stepwatch.daemon.sampling import Sampling
from stepwatch.daemon.schedule import Schedule
from stepwatch.daemon.settings import FIELDS, Settings
from stepwatch.daemon.socket.listener import bind_socket
from stepwatch.daemon.socket.server import Clients
from stepwatch.daemon.store.peaks import StoredPeaks
from stepwatch.daemon.store.suspensions import Suspensions
from stepwatch.daemon.store.windows import Store
from stepwatch.daemon.web.server import WebServer
from stepwatch.daemon.workloads.registry import Workloads
from stepwatch.records.snapshot import Health, Snapshot

log = logging.getLogger("stepwatch")

HOST_SAMPLES_APART, HOLDER_SAMPLES_APART = 5, 3
ASSIGNMENTS_SECONDS = 5.0
# Sampling may be this late. A driver that hangs costs a sweep 5 s, and is no reason to restart the daemon.
GRACE_SECONDS = 15.0
WORKER_THREADS = 8
RETENTION_SECONDS = 600.0


def _no_link(_tenant: Tenant) -> str:
    raise Refused("no_http", "this daemon serves no pages, since its setting `http` is false")


class Daemon:
    def __init__(self, load_settings: Callable[[], Settings]) -> None:
        self._load_settings = load_settings
        self.settings = load_settings()
        self._started_at = time.time()
        self._errors = Counter({"analyser": 0, "store": 0, "scheduler": 0})
        self._suspensions = Suspensions()
        self._workloads = Workloads(pids_match_drivers=in_host_pid_namespace(), suspensions=self._suspensions)
        self._outside = OutsideWatch(self._workloads, pids_match_drivers=in_host_pid_namespace())
        self._stored_peaks = StoredPeaks(self.settings.state_dir)
        self._peaks = self._stored_peaks.by_uuid()
        self._systemd = systemd.Notifier()
        self._device_turn = asyncio.Lock()

    async def run(self) -> None:
        """Until SIGTERM or SIGINT. Raises SettingsError or StoreError if it cannot start."""
        stopped, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(WORKER_THREADS))
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopped.set)
        loop.add_signal_handler(signal.SIGHUP, self._reload)

        async with contextlib.AsyncExitStack() as cleanup:
            listener = cleanup.enter_context(bind_socket(self.settings.socket))
            cleanup.callback(self.settings.socket.unlink, missing_ok=True)
            store = self._store = cleanup.enter_context(contextlib.closing(Store(self.settings.state_dir)))
            self._suspensions.load(store.database, self.settings.state_dir)
            cleanup.callback(self._save_suspensions)
            web = None
            if self.settings.http:
                web = cleanup.enter_context(WebServer(self.settings, lambda: self.snapshot, store))
            self._archive = Archive(store.runs, lambda: self.settings)
            cleanup.push_async_callback(self._archive.close)
            self._intake = Intake(store, lambda: self.settings, self._errors)
            self._intake.on_stored.append(self._archive.keep_trace)
            cleanup.push_async_callback(self._intake.close)
            self._runs = RunLog(store, self._workloads, lambda: self.settings, self._errors)
            cleanup.push_async_callback(self._runs.close)
            self._clients = Clients(
                self._workloads,
                self._intake,
                store,
                lambda: self.settings,
                lambda: self.snapshot,
                self._pause,
                self._runs.refresh,
                web.link_for if web else _no_link,
                forget=self._forget,
            )
            cleanup.push_async_callback(self._clients.disconnect_all)
            self._sampling = cleanup.enter_context(contextlib.closing(Sampling(self.settings)))
            cleanup.callback(self._outside.close)
            self._schedule = cleanup.enter_context(contextlib.closing(Schedule(self._errors)))

            # Ready means that the first scrape already shows the devices.
            first = asyncio.ensure_future(self._sample_first())
            await asyncio.wait((first, asyncio.ensure_future(stopped.wait())), return_when="FIRST_COMPLETED")
            if stopped.is_set():
                first.cancel()
                return
            first.result()
            self._publish()
            self._plan_jobs()
            self._intake.resume()
            server = await loop.create_unix_server(self._clients.make_protocol, sock=listener, backlog=1024)
            cleanup.callback(server.close)
            if web is not None:
                web.start()
                cleanup.callback(web.shutdown)
            metrics = f"metrics at {web.url()}/metrics" if web else "no HTTP"
            log.info("ready: %s, socket at %s", metrics, self.settings.socket)
            self._systemd.send("READY=1")
            watchdog = asyncio.create_task(
                self._systemd.feed_watchdog(lambda: self._health_problem(web), stopped)
            )
            await stopped.wait()
            self._systemd.send("STOPPING=1")
            await watchdog  # a check that is under way needs the web server
        log.info("stopped")

    def _plan_jobs(self) -> None:
        settings = self.settings
        interval = settings.sample_interval
        self._schedule.plan(
            {
                self._steer_windows: min(1.0, interval),
                self._runs.write_due: min(1.0, interval),
                self._sample_devices: interval,
                self._sample_host: interval * HOST_SAMPLES_APART,
                self._sample_assignments: min(ASSIGNMENTS_SECONDS, interval * 5),
                self._find_holders: min(1.0, interval) * HOLDER_SAMPLES_APART,
                self._sample_outside: min(1.0, interval),
                self._archive.update: settings.archive_interval / UPDATES_PER_INTERVAL,
                self._intake.expire: min(RETENTION_SECONDS, settings.trace_retention),
            }
        )
        self._intake.spawn(self._intake.enforce_quota())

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

    async def _health_problem(self, web: WebServer | None) -> str | None:
        """Why a restart might help, if it might."""
        if time.monotonic() - self.snapshot.taken_at > 2 * self.settings.sample_interval + GRACE_SECONDS:
            return "sampling has stopped"
        return None if web is None or await web.answers() else "HTTP does not answer"

    async def _pause(self, seconds: float) -> bool:
        """Whether the driver is free. No seconds end the pause."""
        sampler = self._sampling.sampler
        if not seconds:
            await asyncio.to_thread(sampler.resume)
            return True
        log.info("letting go of the driver for %g s", seconds)
        released = await asyncio.to_thread(sampler.pause, seconds)
        await self._sample_devices()  # so that the next scrape already shows the pause
        return released

    async def _forget(self, uuids: list[str] | None) -> list[str]:
        forgotten = await asyncio.to_thread(self._sampling.sampler.forget, uuids)
        await self._sample_devices()
        return forgotten

    async def _sample_first(self) -> None:
        await self._sample_assignments()
        await asyncio.gather(self._sample_host(), self._sample_devices())

    async def _sample_assignments(self) -> None:
        await asyncio.to_thread(self._sampling.schedulers.poll, self.settings)

    async def _sample_devices(self) -> None:
        sampling, workloads = self._sampling, self._workloads
        async with self._device_turn:
            in_detail = workloads.devices_in_detail(time.monotonic())
            sweep = await asyncio.to_thread(sampling.sample_devices, in_detail)
            # First, since each owner's utilisation is worked out from the device's.
            sweep = workloads.without_profiled_readings(sweep, time.monotonic())
            await asyncio.to_thread(sampling.attribute, sweep, workloads.owners_by_device(), self.settings)
            workloads.advance(sampling.sweep.devices, time.monotonic(), self.settings, sampling.usage)
            self._runs.advance(time.monotonic())
            self._publish()

    async def _sample_host(self) -> None:
        pids = [
            each.peer.pid for each in self._workloads.workloads if each.ended_at is None and each.peer.pid
        ]
        await asyncio.to_thread(self._read_host, pids)

    def _read_host(self, pids: list[int]) -> None:
        self._peaks = self._stored_peaks.by_uuid()
        self._sampling.sample_host(pids)

    async def _find_holders(self) -> None:
        await self._outside.look(self._sampling.sweep.devices, self.settings)

    async def _sample_outside(self) -> None:
        await self._outside.sample(self.settings)

    async def _steer_windows(self) -> None:
        for workload in self._workloads.workloads:
            workload.steer(time.monotonic(), self.settings)
        if self._suspensions.unsaved:
            await asyncio.to_thread(self._save_suspensions)

    def _save_suspensions(self) -> None:
        if self._suspensions.unsaved:
            self._suspensions.save(self._store.database)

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
            sources=(*sampling.sweep.sources, sampling.host_source, *self._archive.sources),
            holders=sampling.holders,
            host=sampling.host and replace(sampling.host, agent_coverage=coverage),
            workloads=tuple(workload.snapshot(now) for workload in self._workloads.workloads),
            unwatched=self._outside.unwatched,
            peaks=self._peaks,
            hide_lines=self.settings.hide_lines,
            top_kernels=self.settings.top_kernels,
            dcgm_hostname_label=self.settings.dcgm_hostname_label if self.settings.dcgm_metrics else None,
            npu_exporter_metrics=self.settings.npu_exporter_metrics,
        )
