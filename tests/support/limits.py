"""Changes a daemon's fixed limits. A test runs this inside the daemon, with `calling`."""

from stepwatch.daemon import limits


def set_limits(values):
    assert values.keys() <= vars(limits).keys()
    vars(limits).update(values)
