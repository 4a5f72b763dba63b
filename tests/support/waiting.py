import time


def wait_for(condition, what="the condition", timeout=90):
    """Poll until `condition` returns something true, and return that. `what` is a text, or gives one."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {told(what)}"
        time.sleep(0.05)
    return result


def told(what):
    return what() if callable(what) else what
