"""Runs fuzz targets one after another, each in a process of its own. Exits with 1 if any has a find."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz.targets import load_all

WORK = Path(".fuzz")
HANG_SECONDS = 20
MEMORY_MIB = 1024
LONGEST_INPUT = 256 * 1024


def main() -> int:
    targets = load_all()
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=f"default: all of {', '.join(targets)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seeds", type=Path, metavar="FOLDER", help="more inputs to start from; only read")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in targets]:
        parser.error(f"no target is named {unknown[0]}; choose from {', '.join(targets)}")
    clean = [fuzz(name, max(1, options.seconds), options.seeds) for name in options.names or targets]
    return 0 if all(clean) else 1


def fuzz(name: str, seconds: int, more_seeds: Path | None) -> bool:
    folder = WORK / name
    corpus, finds, log = folder / "corpus", folder / "finds", folder / "log"
    for each in (corpus, finds):
        each.mkdir(parents=True, exist_ok=True)
    # Earlier finds are tried again, and come back only if they still fail.
    for find in finds.iterdir():
        find.unlink() if find.suffix == ".txt" else find.replace(corpus / find.name)
    command = [
        *(sys.executable, "-m", "fuzz.engine", name, str(corpus), str(finds)),
        *([str(more_seeds)] if more_seeds else []),
        *(f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", f"-rss_limit_mb={MEMORY_MIB}"),
        *(f"-max_len={LONGEST_INPUT}", f"-artifact_prefix={finds}/", "-print_final_stats=1"),
        f"-report_slow_units={HANG_SECONDS}",
    ]
    with tempfile.TemporaryDirectory(prefix="fuzz-") as scratch, log.open("w") as output:
        environment = {**os.environ, "TMPDIR": scratch}
        status = subprocess.run(command, env=environment, stdout=output, stderr=output).returncode
    runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace")) or ["no"]
    found = sorted(path for path in finds.iterdir() if path.suffix != ".txt")
    ending = f"stopped early, see {log}" if status else f"in {seconds} s"
    print(f"{name}: {runs[-1]} runs, {ending}; finds: {len(found)}", *found, sep="\n  ", flush=True)
    return not (status or found)


if __name__ == "__main__":
    sys.exit(main())
