"""Nsight Systems' own report, whose format is private, so `nsys` has to export it."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.nsys.sqlite import read_export
from stepwatch.analysis.readers.source import Source
from stepwatch.analysis.timeline.model import Timeline


def read(source: Source) -> Timeline:
    if (nsys := shutil.which("nsys")) is None:
        command = shlex.join(["nsys", "export", "--type", "sqlite", str(source.path)])
        raise TraceError(
            f"nsys is not on the path; run `{command}` where it is, and analyze the .sqlite file"
        )
    source.report("exporting", 0.1)
    suffix = ".qdrep" if source.path.suffix == ".qdrep" else ".nsys-rep"
    with source.as_plain_file(suffix) as report, tempfile.TemporaryDirectory(prefix="stepwatch-") as folder:
        export = Path(folder, "export.sqlite")
        arguments = [nsys, "export", "--type", "sqlite", "--output", str(export), str(report)]
        result = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if result.returncode or not export.is_file():
            said = (result.stderr.strip() or result.stdout.strip()).splitlines() or [
                f"status {result.returncode}"
            ]
            raise TraceError(f"nsys export failed: {said[-1][:200]}")
        return read_export(export)
