"""Waiting for a verdict on the wall clock."""

from tests.support.waiting import wait_for


def has_verdict(judged, cause, where=None, share=None, within=0.1):
    """`judged` is a workload of `status --json`, or the answer of `profile --pid`."""
    if judged.get("cause") != cause:
        return False
    first = (judged["lines"] or [{}])[0]
    return where in (None, first.get("where")) and (
        share is None or abs(judged["ledger"][cause] - share) < within
    )


def blamed(daemon, job, cause, where=None, share=None, after=0, name=None, also=lambda workload: True):
    """The workload's status, once it has that verdict and has run for `after` seconds.

    A young verdict rests on few samples, and one stray sample moves it. So figures belong in `also`.
    """
    latest = {}

    def reached():
        assert job.popen.poll() is None, job.output
        latest.update(daemon.workload(name))
        is_right = has_verdict(latest, cause, where, share) and also(latest)
        return is_right and latest["since_start"]["seconds"] > after

    shown = ("state", "steps", "cause", "ledger", "findings", "lines", "notes", "phases")
    wait_for(reached, lambda: f"{cause} at {where}: { {key: latest.get(key) for key in shown} }")
    return latest
