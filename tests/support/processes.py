"""The real daemon, real training processes and the real command, each kept to one test's own files."""

import atexit
import contextlib
import functools
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from stepwatch import protocol
from stepwatch.cli.run import with_agent
from tests.support.fork_server import run_script
from tests.support.tools import ROOT
from tests.support.waiting import told, wait_for

STEPWATCH = [sys.executable, "-m", "stepwatch"]
FORK_SERVER = [sys.executable, "-m", "tests.support.fork_server"]
JOB_MODULES = ("pytest", "tests.jobs.quick")
# Verdicts and windows within seconds.
QUICK = {"sample_interval": "100ms", "window_interval": "1s", "overhead_budget": 1, "verdict_span": "2s"}
FAVOURED_NICENESS = -5  # three times the usual weight; more would starve the other tests
JOBS = ROOT / "tests" / "jobs"
AS_PROMETHEUS_ASKS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def clean_environment(**changes):
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("STEPWATCH_", "COLUMNS"))
    }
    return {**kept, "OMP_NUM_THREADS": "1", **{name: str(value) for name, value in changes.items()}}


def calling(function, *arguments):
    """A command that calls a module's function. As a daemon's wrapper, it does so inside the daemon."""
    call = ROOT / "tests" / "support" / "call.py"
    return [sys.executable, call, function.__module__, function.__name__, json.dumps(arguments, default=str)]


def http_get(url, headers=None):
    with _DIRECT.open(urllib.request.Request(url, headers=headers or {}), timeout=30) as response:
        return response.read()


class Process:
    """A child in a process group of its own, with its output in a file."""

    def __init__(self, command, environment, log, cwd=None):
        self._log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, condition, what="the condition", timeout=90):
        """Like `wait_for`, but fails at once, with the output, if the process ends first."""

        def check():
            ended = self.popen.poll() is not None
            result = condition()
            assert result or not ended, (
                f"ended with {self.popen.returncode} before {told(what)}:\n{self.output}"
            )
            return result

        return wait_for(check, lambda: f"{told(what)}:\n{self.output[-3000:]}", timeout)

    def wait_for_output(self, pattern):
        return self.wait_for(lambda: re.search(pattern, self.output), f"the output {pattern!r}")

    def favour(self):
        """Gives a job its core ahead of the other tests, if we may. In a crowd, its verdict is the crowd."""
        self.wait_for(lambda: os.getsid(self.pid) == self.pid, "a session of its own")
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PGRP, self.pid, FAVOURED_NICENESS)
            # Some kernels first share the cores out among sessions.
            Path(f"/proc/{self.pid}/autogroup").write_text(str(FAVOURED_NICENESS))
        return self

    def finish(self, status=0):
        assert self.popen.wait(timeout=170) == status, self.output
        return self.output

    def kill(self):
        if self.popen.poll() is None:
            # torchrun's workers leave the group.
            descendants = []
            with contextlib.suppress(psutil.NoSuchProcess):
                descendants = [job := psutil.Process(self.pid), *job.children(recursive=True)]
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            for process in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.popen.wait()


class Forked(Process):
    """A process from a fork server."""

    def __init__(self, server, request, log):
        self._log = log
        log.touch()
        self.popen = _ForkedChild(server, {**request, "log": str(log)})
        self.pid = self.popen.pid


class _ForkedChild:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, server, request):
        self.returncode = self.peak_bytes = None
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(server)
            self._channel = connection.makefile("rwb", buffering=0)
        self._channel.write(json.dumps(request).encode() + b"\n")
        self.pid = int(self._channel.readline())

    def poll(self):
        return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            with self._channel:
                self.returncode, self.peak_bytes = map(int, self._channel.readline().split())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _job_environment(environment, agent):
    environment = {
        **environment,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
    }
    return with_agent(environment, None) if agent else environment


@functools.cache
def _fork_server(modules, agent):
    folder = tempfile.TemporaryDirectory(prefix="sw-", dir="/tmp")
    environment = _job_environment(clean_environment(STEPWATCH_SOCKET=os.devnull), agent)
    path = f"{folder.name}/forks"
    server = Process([*FORK_SERVER, path, *modules], environment, Path(folder.name, "log"))
    atexit.register(lambda: (server.kill(), folder.cleanup()))
    server.wait_for_output("listening")
    return path


class Daemon(Process):
    def await_ready(self, socket_path):
        self.socket = socket_path
        self.url = self.wait_for_output(r"ready: metrics at (\S+)/metrics")[1]

    def stop(self):
        self.popen.send_signal(signal.SIGTERM)
        return self.finish()

    def scrape(self):
        return http_get(f"{self.url}/metrics").decode()

    def samples(self, name, **labels):
        return [
            sample
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        """The one matching sample's value, or None if there is none."""
        found = self.samples(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def ask(self, message):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(120)
            connection.connect(str(self.socket))
            protocol.send(connection, message)
            return protocol.receive(connection, 1 << 28)

    def status(self):
        return self.ask({"type": "status"})["status"]

    def workload(self, name=None, rank=None):
        """The status of the first matching process, or {}."""
        found = self.status()["workloads"]
        return next((w for w in found if name in (None, w["name"]) and rank in (None, w["rank"])), {})

    def good_windows(self, name=None, rank=None):
        return [
            window for window in self.workload(name, rank).get("windows", ()) if window["outcome"] == "ok"
        ]


class ForkedDaemon(Forked, Daemon):
    pass


class Node:
    """A machine of one test's own: its daemon, jobs and commands share a socket that nothing else knows."""

    def __init__(self, folder: Path, *, forks_daemons=False):
        """A forked daemon starts sooner, but its memory and CPU time are no figures for a benchmark."""
        self.folder, self._forks_daemons = folder, forks_daemons
        self.socket = folder / "stepwatch.sock"
        self.state_dir = folder / "state"
        # These exist only once a test makes them.
        self.kubelet_socket = folder / "kubelet.sock"
        self.container_log_dir = folder / "container-logs"
        self.slurm_mapping_dir = folder / "slurm-jobs"
        self._started = []

    def environment(self, **changes):
        own = {
            "STEPWATCH_SOCKET": self.socket,
            "STEPWATCH_KUBELET_SOCKET": self.kubelet_socket,
            "STEPWATCH_CONTAINER_LOG_DIR": self.container_log_dir,
            "STEPWATCH_SLURM_MAPPING_DIR": self.slurm_mapping_dir,
            "STEPWATCH_PCI_DIR": self.folder / "pci",
            # A double's made-up process id could be a real one. Tests that list their own jobs turn this on.
            "STEPWATCH_OUTSIDE_SAMPLING": "off",
        }
        return clean_environment(**{**own, **changes})

    def serve(self, *flags, env=None, wrapper=(), **settings):
        """Start the daemon with QUICK settings. A setting of None leaves that one at its default."""
        settings = {"listen": "127.0.0.1:0", "state_dir": self.state_dir, **QUICK, **settings}
        options = [
            f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if value is not None
        ]
        arguments, environment = ["serve", *options, *map(str, flags)], self.environment(**(env or {}))
        # An environment or a wrapper may act on the start of a Python.
        if env or wrapper or not self._forks_daemons:
            return self.start_daemon([*wrapper, *STEPWATCH, *arguments], environment)
        request = {"module": "stepwatch.cli", "function": "main", "arguments": (), "argv": arguments}
        request |= {"folder": os.getcwd(), "environment": environment}
        server = _fork_server(("stepwatch.cli.serve",), agent=False)
        return self._ready(ForkedDaemon(server, request, self._log()), environment)

    def start_daemon(self, command, environment):
        """From a whole command line and environment, which must name only the test's own files."""
        return self._ready(Daemon(command, environment, self._log()), environment)

    def _ready(self, daemon, environment):
        self._started.append(daemon)
        daemon.await_ready(environment["STEPWATCH_SOCKET"])
        return daemon

    def script(self, text, name="file.txt"):
        path = self.folder / name
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def job(self, source, name="train"):
        """A copy of a script of tests/jobs, as NAME.py in the node's folder."""
        shutil.copy(JOBS / "quick.py", self.folder)
        return Path(shutil.copy(JOBS / f"{source}.py", self.folder / f"{name}.py"))

    def start(self, command, env=None):
        self._started.append(Process(command, self.environment(**(env or {})), self._log(), self.folder))
        return self._started[-1]

    def train(self, source, *arguments, name="train", env=None):
        """Run a script, given by its path or by its name in tests/jobs, under `stepwatch run`."""
        script = source if isinstance(source, Path) else self.job(source, name)
        return self.start([*STEPWATCH, "run", "--name", name, "--", sys.executable, script, *arguments], env)

    def fork(self, source, *arguments, name="train"):
        """Like `train`, but with torch imported already, for a test to which the job's start is nothing."""
        return self.run(run_script, str(self.job(source, name)), *map(str, arguments), name=name)

    def run(self, function, *arguments, name="train", agent=True, fresh=False, modules=JOB_MODULES, env=None):
        """Call a module's function as a job, with `modules` imported. `fresh` starts a new Python for it."""
        request = {"module": function.__module__, "function": function.__name__, "arguments": arguments}
        environment = self.environment(STEPWATCH_NAME=name, **(env or {}))
        if fresh:
            command = [*FORK_SERVER, json.dumps(request), *modules]
            job = Process(command, _job_environment(environment, agent), self._log(), self.folder)
        else:
            environment.pop("PYTHONPATH", None)
            request |= {"folder": str(self.folder), "environment": environment}
            job = Forked(_fork_server(modules, agent), request, self._log())
        self._started.append(job)
        return job

    def command(self, *arguments, env=None):
        command = [*STEPWATCH, *map(str, arguments)]
        environment = self.environment(**(env or {}))
        return subprocess.run(
            command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=170
        )

    def json(self, *arguments, env=None):
        result = self.command(*arguments, "--json", env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def close(self):
        for process in reversed(self._started):
            process.kill()

    def _log(self):
        return self.folder / f"process-{len(list(self.folder.glob('process-*.log')))}.log"


@contextlib.contextmanager
def new_node(**options):
    # Not tmp_path, which can be too long for a socket's path.
    with (
        tempfile.TemporaryDirectory(prefix="sw-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        contextlib.closing(Node(Path(folder), **options)) as node,
    ):
        yield node


def line_of(path, marker):
    """The one line of the script that holds `marker`, as a finding names it: train.py:41."""
    (number,) = [number for number, line in enumerate(path.read_text().splitlines(), 1) if marker in line]
    return f"{path.name}:{number}"
