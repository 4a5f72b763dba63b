"""A workload's state, from when it last stepped and last moved at all."""

import math
from collections import deque

from stepwatch.daemon.messages import Report
from stepwatch.records.snapshot import State

STEPS_TO_START = 2
# A stall is a silence this many times longer than the job's own recurring ones.
STALL_FACTOR = 3.0
SPINNING_UTILIZATION = 0.9
SILENT_REPORTS = 15


class Progress:
    def __init__(self, now: float) -> None:
        self.stepped_at = self._moved_at = self._heard_at = now
        self._patience = math.inf
        self._report = Report()
        self._silences: deque[float] = deque(maxlen=16)

    def update(self, report: Report, now: float, report_seconds: float) -> None:
        if report.steps != self._report.steps:
            self.stepped_at = now
        if report.moving or report.steps != self._report.steps:
            if self._report.steps and not self._report.idle and now - self._moved_at > 2 * report_seconds:
                self._silences.append(now - self._moved_at)
            self._moved_at = now
        self._report, self._heard_at = report, now
        self._patience = SILENT_REPORTS * report_seconds

    def answering(self, now: float) -> bool:
        return now - self._heard_at < self._patience

    def state(self, now: float, usual_gap: float, stall_after: float, utilization: float | None) -> State:
        """`usual_gap` is how long a healthy job may go between reports of a new step."""
        if self._report.idle:
            return "idle"
        if self._report.steps < STEPS_TO_START:
            return "starting"
        if now - self.stepped_at <= usual_gap:
            return "training"
        # This takes the second longest past pause, so that one outlier does not raise the threshold.
        recurring = sorted(self._silences)[-2] if len(self._silences) > 1 else 0.0
        if now - self._moved_at <= max(stall_after, usual_gap, STALL_FACTOR * recurring):
            return "working"
        return "hung" if utilization is not None and utilization >= SPINNING_UTILIZATION else "stalled"
