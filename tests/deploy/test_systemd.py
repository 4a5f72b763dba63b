"""The unit, under systemd's own checks and under a real systemd."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.processes import JOBS
from tests.support.tools import ROOT, require_tool

UNIT = ROOT / "systemd/stepwatch.service"
PYTHON = f"/run/python/bin/python3.{sys.version_info.minor}"
USERS = {"first": 54321, "second": 54322}

LAUNCHER = f"""#!/bin/sh
export LD_LIBRARY_PATH=/run/test/nvml-double:/run/python/lib PYTHONPATH=/run/checkout:/run/site
export NVML_DOUBLE=/run/test/nvml-double PYTHONDONTWRITEBYTECODE=1
exec {PYTHON} -m stepwatch "$@"
"""
# Only what a systemd with no other units needs, and what the double writes to.
DROP_IN = """[Unit]
DefaultDependencies=no
[Service]
Environment=STEPWATCH_LISTEN=127.0.0.1:10147 STEPWATCH_SLURM_MAPPING_DIR=/run/test/slurm-jobs
StandardOutput=append:/run/test/daemon.log
ReadWritePaths=/run/test/nvml-double
ExecStopPost=+/bin/sh -c 'echo $SERVICE_RESULT >>/run/test/results'
RestartSec=100ms
"""
JOB = (
    "-c",
    (JOBS / "explicit_steps.py").read_text(),
    "1000000",
    "0.02",
)  # other users cannot open the checkout


def analyze(*arguments):
    return subprocess.run([require_tool("systemd-analyze"), *arguments], capture_output=True, text=True)


def test_the_unit_verifies_and_is_hardened(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/stepwatch", sys.executable))

    verified = analyze("verify", "--recursive-errors=no", unit)
    assert (verified.returncode, verified.stderr) == (0, "")
    scored = analyze("security", "--offline=true", "--threshold=30", unit)
    assert scored.returncode == 0, scored.stdout


class Systemd:
    def __init__(self, node, cgroups):
        self._node, self._folder = node, node.folder
        programs = [
            path for path in ("/usr/lib/systemd/systemd", "/lib/systemd/systemd") if Path(path).exists()
        ]
        if not programs:
            pytest.skip("systemd is not installed")
        require_tool("ip")
        self._install()
        namespaces = [
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "--cgroup",
            "--net",
            "--uts",
            "--ipc",
        ]
        paths = [node.folder, ROOT, sys.base_prefix, sysconfig.get_path("purelib"), programs[0]]
        boot = ["sh", Path(__file__).with_name("boot_systemd.sh"), *paths]
        self.process = node.start([*cgroups.enter("machine"), "unshare", *namespaces, *boot])
        (init,) = self.process.wait_for(psutil.Process(self.process.pid).children)
        self._enter = ["nsenter", f"--target={init.pid}", "--mount", "--pid", "--net", "--cgroup"]
        self.process.wait_for(lambda: init.name() == "systemd")
        self.process.wait_for(lambda: self.run("systemctl", "is-active", "empty.target").returncode == 0)

    def _install(self):
        for name in ("bin", "etc/stepwatch", "units/stepwatch.service.d"):
            (self._folder / name).mkdir(parents=True)
        shutil.copy(UNIT, self._folder / "units")
        shutil.copy(UNIT.with_suffix(".toml"), self._folder / "etc/stepwatch")
        (self._folder / "units/empty.target").write_text("[Unit]\nDefaultDependencies=no\n")
        self.drop_in("test", DROP_IN)
        (self._folder / "bin/stepwatch").write_text(LAUNCHER)
        people = "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in {"root": 0, **USERS}.items())
        (self._folder / "etc/passwd").write_text(people)
        sysusers = [require_tool("systemd-sysusers"), f"--root={self._folder}", UNIT.with_suffix(".sysusers")]
        subprocess.run(sysusers, check=True, capture_output=True)
        for name in (".", "bin/stepwatch"):
            (self._folder / name).chmod(0o755)
        for name in ("calls", "starts"):
            (self._folder / "nvml-double" / name).chmod(0o666)

    def drop_in(self, name, text):
        (self._folder / f"units/stepwatch.service.d/{name}.conf").write_text(text)

    def _as(self, user):
        uid = USERS.get(user, 0)
        return [
            *self._enter,
            f"--setuid={uid}",
            f"--setgid={uid}",
            "env",
            "-i",
            "PATH=/usr/local/bin:/usr/bin:/bin",
        ]

    def run(self, *command, user="root"):
        return subprocess.run([*self._as(user), *command], capture_output=True, text=True)

    def start(self, *command, user):
        return self._node.start([*self._as(user), *command])

    def control(self, *arguments):
        result = self.run("systemctl", *arguments)
        assert result.returncode == 0, result.stderr + self.read("daemon.log")
        return result.stdout.strip()

    def show(self, name):
        return self.control("show", "stepwatch", "--value", f"--property={name}")

    def status(self, user):
        result = self.run("stepwatch", "status", "--json", user=user)
        return json.loads(result.stdout) if result.returncode == 0 else {"workloads": []}

    def read(self, name):
        return (self._folder / name).read_text() if os.path.exists(self._folder / name) else ""


def test_under_a_real_systemd(node, cgroups):
    double = NvmlDouble(node.folder, [h100()])
    systemd = Systemd(node, cgroups)
    wait_for = systemd.process.wait_for

    def owners(user):
        return [w["owner"] for w in systemd.status(user)["workloads"] if w["steps"]]

    (node.folder / "etc/stepwatch/archive.env").write_text("STEPWATCH_ARCHIVE=/run/test/share\n")
    systemd.run("install", "-d", "-o", "stepwatch", "-m", "755", "/run/test/share")
    systemd.drop_in("archive", "[Service]\nReadWritePaths=-/run/test/share\n")
    systemd.control("daemon-reload")
    systemd.control("start", "stepwatch")  # returns once the daemon says that it is ready
    assert [device["uuid"] for device in systemd.status("root")["devices"]] == [double.uuid(0)]

    agent = "/var/lib/stepwatch-agent"
    job = systemd.start(f"PYTHONPATH={agent}", "LD_LIBRARY_PATH=/run/python/lib", PYTHON, *JOB, user="first")
    job.wait_for(lambda: owners("first") == ["first"], "the other user's agent")
    assert systemd.status("second")["devices"] and owners("second") == []
    assert "only root" in systemd.run("stepwatch", "pause", user="second").stderr
    assert "only root" in systemd.run("stepwatch", "forget", "--all", user="second").stderr
    assert systemd.run("stat", "--format=%U %a", agent).stdout == "root 755\n"
    systemd.control("reload", "stepwatch")
    wait_for(lambda: "reloaded" in systemd.read("daemon.log"))

    systemd.drop_in("watchdog", "[Service]\nWatchdogSec=3\n")
    systemd.control("daemon-reload")
    systemd.control("restart", "stepwatch")
    (report,) = node.folder.glob("share/first/*/report.html")  # archived as the daemon stopped
    report = f"/run/test/{report.relative_to(node.folder)}"
    assert [systemd.run("cat", report, user=user).returncode for user in USERS] == [0, 1]
    wait_for(lambda: systemd.show("StatusText") == "Sampling and serving", "the watchdog's first meal")
    systemd.drop_in("watchdog", "")  # for the next start, which must last on a slow machine
    systemd.run("systemctl", "kill", "--signal=STOP", "stepwatch")
    wait_for(lambda: systemd.read("results").split()[:2] == ["success", "watchdog"])
    systemd.control("daemon-reload")
    job.wait_for(lambda: owners("root") == ["first"], "the agent to come back to the restarted daemon")
    assert int(systemd.show("NRestarts")) >= 1


def test_the_drop_in_gives_the_line_of_another_users_frozen_job(node, cgroups):
    NvmlDouble(node.folder, [h100()])
    systemd = Systemd(node, cgroups)
    shutil.copy(Path(sysconfig.get_path("scripts"), "py-spy"), node.folder / "bin")
    systemd.drop_in("outside-sampling", UNIT.with_name("outside-sampling.conf").read_text())
    systemd.drop_in(
        "quick", "[Service]\nEnvironment=STEPWATCH_SAMPLE_INTERVAL=100ms STEPWATCH_STALL_AFTER=1s\n"
    )
    systemd.control("daemon-reload")
    systemd.control("start", "stepwatch")
    environment = "PYTHONPATH=/var/lib/stepwatch-agent", "LD_LIBRARY_PATH=/run/python/lib"
    job = systemd.start(*environment, PYTHON, *JOB, user="first")

    def workload():
        return next(iter(systemd.status("root")["workloads"]), {})

    job.wait_for(lambda: workload().get("steps"), "the agent")
    (frozen,) = psutil.Process(job.pid).children()
    frozen.suspend()
    wait_for = systemd.process.wait_for
    wait_for(lambda: (found := workload())["stack"] and not found["answering"], "the line", 30)
