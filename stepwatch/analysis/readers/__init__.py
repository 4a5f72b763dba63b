"""Which reader takes a file or folder, by its content. A reader is imported only when it is needed."""

import os
import re
from importlib import import_module
from pathlib import Path

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.source import Source
from stepwatch.analysis.timeline.model import Timeline
from stepwatch.records.analysis import Analysis

# A module of this package, and a pattern that its files hold. The first match wins. The module has a
# function `read(source)`, which gives a timeline or, for a format that holds only totals, the analysis.
FILE_READERS: tuple[tuple[str, bytes], ...] = (
    ("ascend.reader", rb'\A\s*\{\s*"ascendKernels"|\A\s*\[\s*\{(?s:.*?)"(Ascend Hardware|cpu_op)"'),
    ("kineto.reader", rb"\A\s*\{"),
    ("ncu.report", rb"\ANVR\0"),
    ("nsys.sqlite", rb"\ASQLite format 3\0"),
    ("nsys.report", rb"\ANVIDIA Tegra Profiler Report"),
    ("ascend.reader", rb"(?i)Start.Time.?\(us\)"),
    ("ncu.table", rb"(?im)^(?=.*\bID\b).*Kernel.Name|gpu__time_duration|==(PROF|ERROR|WARNING)=="),
    ("cutlass", rb"(?im)^(?=.*Operation).*GFLOPs|Provider:\s+CUTLASS"),
    ("nsys.stats_csv", rb"(?i)(Total.Time|Duration).?\(\S{1,8}\)"),
)
# The same for folders that are one recording, with a glob that matches inside them.
_FOLDER_READERS: tuple[tuple[str, str], ...] = (
    ("ascend.reader", "ASCEND_PROFILER_OUTPUT"),
    ("ascend.reader", "profiler_info*.json"),
    ("ascend.reader", "kernel_details.csv*"),
    ("ascend.reader", "trace_view.json*"),
    ("ascend.reader", "mindstudio_profiler_output"),
    ("ascend.reader", "device_[0-9]*/sample.json"),
)
# For private formats, whose first bytes may change with any release.
_BY_SUFFIX = {".nsys-rep": "nsys.report", ".qdrep": "nsys.report", ".ncu-rep": "ncu.report"}

_UNKNOWN_FORMAT = "unknown format: it is not a JSON object, nor a report of Nsight, CUTLASS or Ascend"


def read(source: Source) -> Timeline | Analysis:
    if os.path.isdir(source.path):
        module = folder_reader(source.path)
    else:
        # A table's header can lie far down, below a program's own output.
        module = (
            _file_reader(source.head()) or _BY_SUFFIX.get(source.path.suffix) or _file_reader(source.peek())
        )
    if module is None:
        raise TraceError("is a directory" if os.path.isdir(source.path) else _UNKNOWN_FORMAT)
    found: Timeline | Analysis = import_module(f"{__name__}.{module}").read(source)
    return found


def folder_reader(folder: Path) -> str | None:
    return next((module for module, glob in _FOLDER_READERS if any(folder.glob(glob))), None)


def _file_reader(content: bytes | bytearray) -> str | None:
    return next((module for module, pattern in FILE_READERS if re.search(pattern, content)), None)
