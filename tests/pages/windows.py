"""Windows to put in a store before a daemon starts on it."""

import time

from stepwatch.daemon.store import StoredWindow
from stepwatch.model import WindowSummary


def stored(outcome="ok", detail="", **fields):
    summary = WindowSummary(
        closed_at=time.time(), first_step=9, reason="first", outcome=outcome, detail=detail
    )
    return StoredWindow(tenant="0", owner="lab", workload="..", rank=0, summary=summary, **fields)
