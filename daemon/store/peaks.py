"""The results of `stepwatch peak`: one file for each device, in the state folder."""

import logging
import re
from pathlib import Path

import msgspec

from stepwatch import files
from stepwatch.analysis.roofline.estimate import device_roofs
from stepwatch.records.analysis import Roofs
from stepwatch.records.peaks import Peaks

log = logging.getLogger("stepwatch")

_FOLDER = "peaks"
_MOST_BYTES = 64 * 1024


def save_peaks(peaks: Peaks, state_dir: Path) -> Path:
    """Raises `OSError`. Anyone may read the file, since root often measures for the daemon's own user."""
    folder = state_dir / _FOLDER
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not folder.is_dir():
        folder.mkdir()
        folder.chmod(0o755)
    path = folder / (re.sub(r"[^\w.-]", "_", peaks.uuid) + ".json")
    files.write_atomically(path, msgspec.json.format(msgspec.json.encode(peaks)) + b"\n")
    return path


class StoredPeaks:
    """Reads a file again only once it has changed, so a bad one is logged only once."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / _FOLDER
        self._known: dict[tuple[Path, int, int], Peaks | None] = {}

    def by_uuid(self) -> dict[str, Peaks]:
        try:
            files = {path: path.stat() for path in sorted(self._folder.glob("*.json")) if path.is_file()}
        except OSError:
            files = {}
        versions = [(path, status.st_ino, status.st_mtime_ns) for path, status in files.items()]
        self._known = {
            each: self._known[each] if each in self._known else _read(each[0]) for each in versions
        }
        return {peaks.uuid: peaks for peaks in self._known.values() if peaks}

    def roofs_of(self, device_name: str | None) -> Roofs | None:
        """For a trace, which names only a model: the latest measurement of that model, if there is one."""
        alike = [
            peaks
            for peaks in self.by_uuid().values()
            if device_name == ("CPU" if peaks.uuid.startswith("CPU-") else peaks.device_name)
        ]
        return device_roofs(None, max(alike, key=lambda peaks: peaks.measured_at, default=None))


def _read(path: Path) -> Peaks | None:
    try:
        with path.open("rb") as file:
            return files.decode(file.read(_MOST_BYTES), Peaks)
    except (OSError, ValueError) as error:
        log.warning("%s is ignored (%s); run stepwatch peak again", path, error)
        return None
