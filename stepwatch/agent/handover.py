"""With STEPWATCH_HANDOVER, a window starts and stops the capture of Nsight Systems or Nsight Compute."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from stepwatch.agent.job import Job
from stepwatch.agent.wire import Request

VARIABLE = "STEPWATCH_HANDOVER"


def is_wanted() -> bool:
    return os.environ.get(VARIABLE, "").lower() not in ("", "0", "false", "no", "off")


def own_request() -> Request | None:
    """`FIRST:COUNT` captures COUNT steps after step FIRST, with no daemon."""
    value = os.environ.get(VARIABLE, "")
    if match := re.fullmatch(r"([0-9]{1,18}):([1-9][0-9]{0,8})", value):
        return Request(not_before=int(match[1]), units=int(match[2]) + 1, gap_seconds=0)
    if is_wanted() and value.lower() not in ("1", "true", "yes", "on"):
        print(
            f"stepwatch: {VARIABLE} is {value!r}, but it must be 1 or FIRST:COUNT, such as 20:2",
            file=sys.stderr,
        )
    return None


class Handover:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._cuda: Any = sys.modules["torch"].cuda
        self._capturing = False

    def obstacle(self) -> str | None:
        return "unsupported_device" if self._job.cuda_device is None else None

    def risk(self) -> None:
        return None

    def pause(self) -> None:
        pass

    def supersede(self) -> None:
        pass

    def in_use(self) -> bool:
        return self._capturing

    def synchronize(self) -> None:
        self._cuda.synchronize(self._job.cuda_device)

    def start(self, *, operators: bool, shapes: bool, memory: bool) -> None:
        self._capturing = True
        self._cuda.profiler.start()

    def stop(self, *, export: bool) -> None:
        self._capturing = False
        self._cuda.profiler.stop()


class Nvtx:
    """Ranges in the other tool's report. Start and end, not push and pop: a window may cut one short."""

    def __init__(self) -> None:
        self._nvtx: Any = sys.modules["torch"].cuda.nvtx
        self._open: list[tuple[str, int]] = []

    def begin(self, name: str) -> None:
        self._open.append((name, self._nvtx.range_start(name)))

    def end(self, name: str) -> None:
        for position in reversed(range(len(self._open))):
            if self._open[position][0] == name:
                self._nvtx.range_end(self._open.pop(position)[1])
                return

    def end_all(self) -> None:
        while self._open:
            self._nvtx.range_end(self._open.pop()[1])
