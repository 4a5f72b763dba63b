"""Names a container's pod from the kubelet's log links. Only the links are read, never a log."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

# The kubelet cuts a long name short, and the id is at its end.
_LINK = re.compile(r"([^_]+)_([^_]+)_([^_]+)-([0-9a-f]{12,64})\.log")


class PodContainer(NamedTuple):
    namespace: str
    pod: str
    container: str


class LogLink(NamedTuple):
    name: PodContainer
    container_id: str
    path: Path


class Start(NamedTuple):
    at: float  # Unix seconds
    log_folder: str  # has the pod's uid in it, so it tells a pod from its successor of the same name


def log_links(folder: Path | None) -> list[LogLink]:
    if folder is None:
        return []
    try:
        matches = filter(None, map(_LINK.fullmatch, os.listdir(folder)))
    except OSError:
        return []
    return [LogLink(PodContainer(m[2], m[1], m[3]), m[4], folder / m[0]) for m in matches]


def name_of(container_id: str, folder: Path | None) -> PodContainer | None:
    return next((link.name for link in log_links(folder) if container_id.startswith(link.container_id)), None)


def latest_start(name: PodContainer, links: list[LogLink]) -> Start | None:
    starts = []
    for path in (link.path for link in links if link.name == name):
        with contextlib.suppress(OSError):
            starts.append(Start(path.lstat().st_mtime, os.path.dirname(os.readlink(path))))
    return max(starts, default=None)
