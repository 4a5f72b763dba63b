"""Runs analyses in a child process, one at a time, with limits on time and memory."""

import asyncio
import contextlib
import sys
from pathlib import Path

import msgspec

from stepwatch.analysis.evidence import DeviceCounters
from stepwatch.analysis.results import Analysis
from stepwatch.daemon.children import child_environment

# The files of one window's scratch folder.
RAW_TRACE, RECORD, CONTEXT, PACKED_TRACE = "raw.json", "record.json", "context.json", "trace.json.gz"


class Context(msgspec.Struct, frozen=True):
    """What the daemon knows about a window, and the agent does not."""

    counters: DeviceCounters | None
    idle_cores: float | None


class AnalysisFailed(Exception):
    pass


class Analyser:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def analyse(self, folder: Path, context: Context, *, seconds: float, memory_bytes: int) -> Analysis:
        """Also leaves the trace, with the agent's record in it, as PACKED_TRACE."""
        (folder / CONTEXT).write_bytes(msgspec.json.encode(context))
        async with self._turn:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "stepwatch.daemon.analyser_child", str(folder), str(memory_bytes)),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd="/",
                env=child_environment(),
                start_new_session=True,
            )
            try:
                output, errors = await asyncio.wait_for(child.communicate(), seconds)
            except asyncio.TimeoutError:
                raise AnalysisFailed("the analysis took longer than analysis_timeout") from None
            finally:
                if child.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        child.kill()
                    await child.wait()
        if child.returncode:
            lines = errors.decode(errors="replace").splitlines()
            raise AnalysisFailed(lines[-1] if lines else f"the analyser ended with status {child.returncode}")
        try:
            return msgspec.json.decode(output, type=Analysis)
        except msgspec.MsgspecError as error:
            raise AnalysisFailed(f"the analysis is not valid: {error}") from None
