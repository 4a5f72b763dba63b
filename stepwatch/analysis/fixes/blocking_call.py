"""At the blamed line the thread sleeps, or waits on a socket, a file or a lock."""

from stepwatch.analysis.causes.cause import Evidence
from stepwatch.records.analysis import CauseName


def applies(cause: CauseName, evidence: Evidence) -> bool:
    return cause == "host_code" and evidence.waits
