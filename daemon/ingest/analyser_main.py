"""The analyser process: `FOLDER MEMORY_BYTES DAEMON_PID`. It prints the analysis, or exits with why not."""

import contextlib
import gc
import gzip
import os
import resource
import sys
import zlib
from pathlib import Path

import msgspec

from stepwatch.agent.tracers.kineto.redact import redacted
from stepwatch.analysis.analyze import analyze_timeline, read_file
from stepwatch.analysis.chart import draw
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.window_record import embed_record
from stepwatch.daemon.children import die_with_parent
from stepwatch.daemon.ingest.analyser import CONTEXT, NO_SPACE, PACKED_TRACE, RAW_TRACE, RECORD, Context
from stepwatch.daemon.store.windows import chart_path
from stepwatch.files import write_atomically
from stepwatch.records.analysis import Analysis
from stepwatch.records.job import WindowRecord

ROWS_KEPT = 100
# The daemon holds it in its own memory, and a trace chooses how many names it has, and how long.
MAX_ANALYSIS_BYTES = 1 << 20


def main(folder: Path) -> None:
    context = msgspec.json.decode((folder / CONTEXT).read_bytes(), type=Context)
    record = msgspec.json.decode((folder / RECORD).read_bytes(), type=WindowRecord)
    facts = msgspec.structs.replace(record.facts, idle_cores=context.idle_cores, trainer=context.trainer)
    record = msgspec.structs.replace(record, facts=facts, counters=context.counters)
    # Agents of the first release send their operators' arguments.
    size = _pack(embed_record(redacted((folder / RAW_TRACE).read_bytes()), record), folder / PACKED_TRACE)
    timeline = read_file(folder / PACKED_TRACE, size, lambda stage, done: None)
    analysis = analyze_timeline(timeline)
    with contextlib.suppress(MemoryError):  # the verdict is worth having without its picture
        if picture := draw(timeline, with_causes=analysis.costs is not None):
            write_atomically(chart_path(folder / PACKED_TRACE), zlib.compress(msgspec.json.encode(picture)))
    sys.stdout.buffer.write(_shortened(analysis))


def _shortened(analysis: Analysis) -> bytes:
    for rows in (ROWS_KEPT, ROWS_KEPT // 5):
        kept = {table: getattr(analysis, table)[:rows] for table in ("kernels", "operators", "sections")}
        encoded = msgspec.json.encode(msgspec.structs.replace(analysis, **kept))
        if len(encoded) <= MAX_ANALYSIS_BYTES:
            return encoded
    raise TraceError(f"the analysis has more than {MAX_ANALYSIS_BYTES} bytes")


def _pack(trace: bytes, path: Path) -> int:
    write_atomically(path, gzip.compress(trace, compresslevel=3))
    return len(trace)


def _yield_to_daemon(pid: int) -> None:
    """Ends with the daemon, which alone keeps the deadline, and is the first to go if memory runs out."""
    die_with_parent()
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != pid:
        sys.exit("the daemon has gone")


if __name__ == "__main__":
    _yield_to_daemon(int(sys.argv[3]))
    os.nice(10)
    gc.disable()  # a trace becomes millions of objects with no cycles
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]), int(sys.argv[2])))
    try:
        main(Path(sys.argv[1]))
    except MemoryError:
        sys.exit("the analysis needed more than analysis_memory")
    except OverflowError:
        sys.exit("the trace holds a number too large to be real")
    except (TraceError, msgspec.MsgspecError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno in NO_SPACE:
            sys.exit(error.errno)
        sys.exit(str(error).replace(sys.argv[1] + os.sep, "")[:200])
