"""One window's raw data on disk, and the separate process in which the vendor's tools parse it."""

import atexit
import contextlib
import glob
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from typing import BinaryIO

PARSE_SECONDS = 300
# With these, CANN's own profiler or torch_npu's built-in triggers have the device.
_OTHER_TOOLS = (
    "PROFILING_MODE",
    "PROFILER_SAMPLECONFIG",
    "PROF_CONFIG_PATH",
    "MSMONITOR_USE_DAEMON",
    "KINETO_USE_DAEMON",
)
# Not preexec_fn, which would fork the job. The alarm outlives both exec and a job that is killed,
# once the signals that our thread blocks are let through.
_LAUNCHER = (
    "import os, signal, sys; os.setpgid(0, 0); os.nice(19); signal.alarm(int(sys.argv[1])); "
    "signal.pthread_sigmask(signal.SIG_SETMASK, []); os.execvp(sys.argv[2], sys.argv[2:])"
)
_CHUNK = 1 << 16


def environment_obstacle(*, has_msprof: bool) -> str | None:
    if any(name in os.environ for name in _OTHER_TOOLS):
        return "other_npu_tool"
    return None if has_msprof else "no_msprof"


class Capture:
    """The folder and the parser are gone after `discard`, or at the latest when the job exits."""

    def __init__(self) -> None:
        # The vendor's tools refuse a path through a symbolic link.
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix="stepwatch-"))
        self._parsers: list[subprocess.Popen[bytes]] = []
        self._owner = os.getpid()
        atexit.register(self.discard)

    def discard(self) -> None:
        atexit.unregister(self.discard)
        _clean_up(self._owner, self.folder, self._parsers)

    def find(self, pattern: str) -> list[str]:
        return sorted(glob.glob(os.path.join(glob.escape(self.folder), pattern)))

    def parse(self, command: list[str], tables: str, events: str) -> BinaryIO:
        """Slow. The tools swallow their errors, so only the files that match the two patterns count."""
        try:
            last_words = self._run(command)
            if not (found := self.find(tables)):
                raise RuntimeError(f"Ascend's parser wrote no kernel table: {last_words}")
            return _pack(found, self.find(events))
        finally:
            self.discard()

    def _run(self, command: list[str]) -> str:
        with tempfile.TemporaryFile() as log:
            parser = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(PARSE_SECONDS + 10), *command],
                env={**os.environ, "STEPWATCH_DISABLE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            self._parsers.append(parser)
            try:
                status = parser.wait(PARSE_SECONDS)
            except subprocess.TimeoutExpired:
                raise RuntimeError(f"Ascend's parser took more than {PARSE_SECONDS} s") from None
            log.seek(max(0, log.seek(0, os.SEEK_END) - _CHUNK))
            lines = log.read().decode(errors="replace").strip().splitlines()
        if status < 0:  # its files may be half written
            raise RuntimeError(f"Ascend's parser was ended by signal {-status}")
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or lines or [f"it exited with {status}"])[-1]


def _clean_up(owner: int, folder: str, parsers: list[subprocess.Popen[bytes]]) -> None:
    if os.getpid() != owner:
        return
    for parser in parsers:
        if parser.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(parser.pid, signal.SIGKILL)
            parser.kill()  # it may not have its own group yet
            with contextlib.suppress(subprocess.TimeoutExpired):
                parser.wait(1)
    shutil.rmtree(folder, ignore_errors=True)


def _pack(tables: list[str], events: list[str]) -> BinaryIO:
    """One Chrome trace, with the table's text in it. In small pieces, since each holds the job's GIL."""
    with contextlib.ExitStack() as on_error:
        packed = on_error.enter_context(tempfile.TemporaryFile())
        packed.write(b'{"ascendKernels":"')
        for path in tables:
            with open(path, encoding="utf-8", errors="replace") as table:
                while text := table.read(_CHUNK):
                    packed.write(json.dumps(text)[1:-1].encode())
            packed.write(b"\\n")
        packed.write(b'",\n"traceEvents":')
        if events:
            with open(events[-1], "rb") as trace:
                shutil.copyfileobj(trace, packed, _CHUNK)
        packed.write(b"}" if events else b"[]}")
        packed.seek(0)
        on_error.pop_all()
        return packed
