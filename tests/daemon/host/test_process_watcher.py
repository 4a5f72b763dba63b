import os
import signal
import subprocess
import sys

import psutil
import pytest

from stepwatch.daemon.host.processes import ProcessWatcher
from tests.daemon.host import forking_job
from tests.daemon.host.forking_job import HELD_BYTES, WORK_SECONDS
from tests.support.waiting import wait_for

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's accounting")
ONE_WORKER = pytest.approx(WORK_SECONDS, rel=0.45)


class Job:
    def __init__(self, process):
        self.process = process
        self.watcher = ProcessWatcher()

    def do(self, *commands):
        for command in commands:
            print(command, file=self.process.stdin, flush=True)
            assert self.process.stdout.readline()
        return self.watcher.sample([self.process.pid])[self.process.pid]


@pytest.fixture
def job():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, forking_job.__file__], start_new_session=True, **pipes) as process:
        yield Job(process)
        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("policy", ["wait", "disown"])
def test_a_workers_time_is_counted_once_and_stays_after_it_exits(job, policy):
    alone = job.do(policy)
    working = job.do("fork 0")
    ended = job.do("end")
    replaced = job.do("fork 0")

    assert [usage.children for usage in (alone, working, ended, replaced)] == [0, 1, 0, 1]
    assert working.cpu_seconds - alone.cpu_seconds == ONE_WORKER
    assert 0 <= ended.cpu_seconds - working.cpu_seconds < WORK_SECONDS / 2
    assert replaced.cpu_seconds - ended.cpu_seconds == ONE_WORKER


@linux_only
def test_a_worker_that_lives_between_two_passes_is_counted(job):
    before = job.do("wait")

    assert job.do("fork 0", "end").cpu_seconds - before.cpu_seconds == ONE_WORKER


@linux_only
@pytest.mark.parametrize("page_tables", ["readable", "denied"])
def test_memory_shared_with_forked_workers_is_counted_once(job, page_tables, monkeypatch):
    def deny(process):
        raise psutil.AccessDenied(process.pid)

    if page_tables == "denied":
        monkeypatch.setattr(psutil.Process, "memory_full_info", deny)
    alone = job.do("wait")
    forked = job.do("fork 0", f"fork {HELD_BYTES // 2}")

    assert alone.memory_bytes > HELD_BYTES
    assert forked.memory_bytes - alone.memory_bytes == pytest.approx(HELD_BYTES / 2, rel=0.2)


def test_grandchildren_belong_to_the_family(job):
    watcher, me = ProcessWatcher(), os.getpid()
    before = watcher.sample([me])[me].children
    job.do("fork 0")

    assert watcher.sample([me])[me].children == before + 1


def test_processes_that_are_gone_dead_or_hidden_are_left_out(job, monkeypatch):
    watcher, me = ProcessWatcher(), os.getpid()
    job.do("wait")
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        wait_for(lambda: psutil.Process(dead.pid).status() == psutil.STATUS_ZOMBIE)
        assert watcher.sample([me, dead.pid, 0, -1]).keys() == {me}
    assert watcher.sample([me, dead.pid]).keys() == {me}

    real = psutil.Process.status

    def hide_the_job(process):
        if process.pid == job.process.pid:
            raise psutil.AccessDenied(process.pid)
        return real(process)

    monkeypatch.setattr(psutil.Process, "status", hide_the_job)
    assert watcher.sample([me, job.process.pid]).keys() == {me}


def test_a_process_that_is_no_longer_asked_for_is_forgotten(job):
    job.do("disown", "fork 0")
    remembered = job.do("end")
    assert job.watcher.sample([]) == {}

    assert remembered.cpu_seconds - job.do().cpu_seconds == ONE_WORKER


@linux_only
def test_a_pinned_process_has_at_most_its_own_core_idle(job):
    os.sched_setaffinity(job.process.pid, {min(os.sched_getaffinity(0))})
    assert job.do("wait").idle_cores is None

    usage = wait_for(lambda: (usage := job.do()).idle_cores is not None and usage)
    assert 0 <= usage.idle_cores <= 1
