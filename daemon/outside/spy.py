"""Runs py-spy, which reads another process's memory and never pauses it."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from stepwatch.text import one_line

PATIENCE_SECONDS = 20.0  # to find the interpreter, and to write what it saw
MOST_MEMORY_BYTES = 512 << 20
MOST_BYTES_A_SAMPLE = 64 << 10
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


class Unreadable(Exception):
    """Its message is one line, with the remedy if there is one."""

    def __init__(self, message: str, *, is_python: bool = True) -> None:
        super().__init__(message)
        self.is_python = is_python


class Recording:
    """Use it through `recording`."""

    def __init__(self, child: subprocess.Popen[bytes], pid: int, output: int, seconds: int) -> None:
        assert child.stdout is not None
        self._child, self._pid, self._output, self._stdout = child, pid, output, child.stdout
        self.cpu_seconds = 0.0
        # Its trace's clock starts with the program, before it has looked for the interpreter.
        self.began = time.monotonic()
        self._deadline = self.began + seconds + PATIENCE_SECONDS

    def is_over(self) -> bool:
        if self._child.returncode is None:
            if time.monotonic() > self._deadline:
                raise Unreadable(f"py-spy did not finish reading process {self._pid}")
            ended, status, usage = os.wait4(self._child.pid, os.WNOHANG)
            if ended:
                self._child.returncode = os.waitstatus_to_exitcode(status)
                self.cpu_seconds = usage.ru_utime + usage.ru_stime
        return self._child.returncode is not None

    def result(self) -> bytes:
        if self._child.returncode:
            raise _explained(self._pid, self._stdout.read().decode(errors="replace"))
        return os.pread(self._output, os.fstat(self._output).st_size, 0)


@contextlib.contextmanager
def recording(pid: int, seconds: int, rate: int, *options: str) -> Iterator[Recording]:
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if program is None or sys.platform != "linux":
        raise Unreadable("reading stacks from outside needs Linux, and py-spy on the PATH")
    with contextlib.ExitStack() as cleanup:
        try:
            # It has no name, so no other user can open it. Many builds of Python lack memfd_create.
            output = cleanup.enter_context(tempfile.TemporaryFile()).fileno()
        except OSError as error:
            raise Unreadable(one_line(f"py-spy has nowhere to write; set TMPDIR ({error})")) from None
        command = [program, "record", "--nonblocking", "--full-filenames", *options, f"--pid={pid}"]
        command += [f"--duration={seconds}", f"--rate={rate}", f"--output=/proc/self/fd/{output}"]
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[output],
            cwd="/",
            env={},
            start_new_session=True,
        )
        cleanup.enter_context(child)
        cleanup.callback(child.kill)
        largest_file = MOST_BYTES_A_SAMPLE * max(100, seconds * rate)
        for kind, most in ((resource.RLIMIT_DATA, MOST_MEMORY_BYTES), (resource.RLIMIT_FSIZE, largest_file)):
            with contextlib.suppress(OSError, ValueError):
                resource.prlimit(child.pid, kind, (most, most))
        yield Recording(child, pid, output, seconds)


def refusal(pid: int) -> Unreadable:
    remedy = "use sudo, or give the daemon CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    with contextlib.suppress(OSError):
        if _YAMA.read_text().strip() == "1":
            remedy += ", or set kernel.yama.ptrace_scope=0 for your own processes"
    return Unreadable(f"the kernel does not let Stepwatch read process {pid}; {remedy}")


def _explained(pid: int, output: str) -> Unreadable:
    if any(sign in output.lower() for sign in ("permission denied", "not permitted")):
        return refusal(pid)
    if "Failed to find python version" in output:
        return Unreadable(f"process {pid} is not a Python that py-spy can read", is_python=False)
    errors = [line.removeprefix("Error: ") for line in output.splitlines() if line.startswith("Error")]
    return Unreadable(
        one_line(f"py-spy could not read process {pid}: {errors[0] if errors else 'it crashed'}")
    )
