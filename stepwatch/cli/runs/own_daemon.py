"""A daemon for one job, where the node has none. It keeps nothing, and watches no other process."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepwatch.cli.errors import UserError
from stepwatch.cli.runs.parent import PASSED_ON
from stepwatch.daemon.children import child_environment, die_with_parent

PATIENCE_SECONDS = 60.0
# Inside a job it may see only some of the node's cards, and must not call the others lost.
PRIVATE_FLAGS = "--listen=127.0.0.1:0", "--pci-dir=", "--no-remember-devices", "--archive="


class OwnDaemon:
    def __init__(self) -> None:
        """Raises OSError or UserError."""
        # A socket's path must be short, which TMPDIR need not be.
        short = next((each for each in ("/tmp", "/dev/shm") if os.access(each, os.W_OK)), None)
        self._folder = Path(tempfile.mkdtemp(prefix="stepwatch-run-", dir=short))
        self.socket = str(self._folder / "stepwatch.sock")
        places = f"--socket={self.socket}", f"--state-dir={self._folder / 'state'}"
        # It must not answer for the job's own systemd service.
        environment = {
            name: value
            for name, value in child_environment().items()
            if name not in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
        }
        # It inherits the mask, and so outlasts the signal that ends the job.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        try:
            with (self._folder / "log").open("w") as log:
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-m",
                        "stepwatch",
                        "serve",
                        *PRIVATE_FLAGS,
                        "--no-http",  # the node's other users could read the names of the job's files
                        "--outside-sampling=off",
                        *places,
                    ],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=environment,
                    cwd="/",
                    preexec_fn=die_with_parent,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def await_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while " ready: " not in (log := (self._folder / "log").read_text(errors="replace")):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise UserError((log.splitlines() or ["it did not start"])[-1].removeprefix("stepwatch: "))
            time.sleep(0.05)

    def close(self) -> None:
        """Any process may call this."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGKILL)
        shutil.rmtree(self._folder, ignore_errors=True)
