"""An Ascend node with no hardware: builds the doubles in `ascend/`, and steers them through files."""

import atexit
import functools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.tools import build_library

SOURCES = Path(__file__).parent / "ascend"
# By the names that the DCMI double reads. `utilization2` is the answer to selector 2, and so on.
_SENSORS = {"health": 0, "temperature": 48, "voltage": 86, "frequency7": 1800, "frequency9": 1850}
_HBM = {"hbm_total": 65536, "hbm_used": 3400, "hbm_temperature": 41, "frequency6": 1600, "power": 3125}
_DDR = {"ddr_total": 44280, "ddr_free": 42000, "frequency1": 451}
_BUSY = {"utilization2": 61, "utilization12": 35}
_910B = _SENSORS | _HBM | _BUSY | {"name": 2, "utilization13": 83, "multi": 1, "cube": 57}
# Each chip, the interface that its driver has, and how many of them are on a card.
MODELS = {
    "310P": (_SENSORS | _DDR | _BUSY | {"name": 0, "board_power": 720, "utilization5": 12}, 1, 2),
    "910A": (_SENSORS | _HBM | _DDR | {"name": 1, "utilization2": 61}, 1, 1),
    "910B": (_910B, 1, 1),
    "A3": (_910B | {"name": 3}, 1, 2),
    "950": (_SENSORS | _HBM | _BUSY | {"name": 4, "utilization14": 57}, 2, 1),
}
IDLE = {"utilization2": 0, "utilization12": 0, "utilization13": 0, "cube": 0}


def processes(memory_by_pid):
    listed = enumerate(memory_by_pid.items())
    return {
        f"{key}{n}": value for n, (pid, size) in listed for key, value in (("pid", pid), ("memory", size))
    }


@functools.cache
def _built(compiler, source, library, *flags):
    folder = Path(tempfile.mkdtemp(prefix="ascend-double-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    build_library(folder / library, SOURCES / source, *flags, compiler=compiler)
    return folder / library


class AscendDouble:
    def __init__(self, folder, model="910B", chips=1, *, old_driver=False):
        self.folder = folder / "ascend"
        self.scratch = self.folder / "tmp"
        self.scratch.mkdir(parents=True)
        values, interface, per_card = MODELS[model]
        self._state = {"node.interface": interface, "node.per_card": per_card, "node.chips": chips}
        for chip in range(chips):
            self.set(chip, **values, physical=chip + 4)
        flags = ("-DOLD_DRIVER",) if old_driver else ()
        (self.folder / "libdcmi.so").symlink_to(_built("gcc", "dcmi.c", "libdcmi.so", *flags))
        self.env = {"ASCEND_DOUBLE": str(self.folder), "LD_LIBRARY_PATH": str(self.folder)}

    def job_env(self, *, torch_npu=False, **variables):
        """Installs CANN beside the driver."""
        if not (msprof := self.folder / "msprof").exists():
            for name in ("libmsprofiler.so", "libascendcl.so"):
                (self.folder / name).symlink_to(_built("g++", "cann.cpp", "libcann.so", "-std=c++17"))
            msprof.write_text(f"#!{sys.executable} -IS\n{(SOURCES / 'msprof.py').read_text()}")
            msprof.chmod(0o755)
        paths = {"PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}", "TMPDIR": str(self.scratch)}
        return self.env | paths | ({"PYTHONPATH": str(SOURCES)} if torch_npu else {}) | variables

    @staticmethod
    def uuid(chip=0):
        return "NPU-" + "-".join(f"A000{chip:02X}0{word}" for word in range(5))

    def set(self, subject, **values):
        """Of a chip, by its logic id, or of `fail` or `hang`. None takes a value away."""
        self._state |= {f"{subject}.{name}": value for name, value in values.items()}
        lines = (f"{key} {value}\n" for key, value in self._state.items() if value is not None)
        (self.folder / "next").write_text("".join(lines))
        (self.folder / "next").replace(self.folder / "state")

    def fail(self, call, status=500005):
        """One of the profiler's calls, or `msprof`."""
        (self.folder / f"fail.{call}").write_text(str(status))

    def lines(self, name):
        """Of `calls`, `misuse`, `hanging` or `profiling`."""
        try:
            return (self.folder / name).read_text().splitlines()
        except FileNotFoundError:
            return []

    def parsers(self):
        """The pid, the niceness and STEPWATCH_DISABLE of each run of msprof."""
        return [json.loads(line) for line in self.lines("parsers")]

    def captures(self):
        return list(self.scratch.glob("stepwatch-*"))
