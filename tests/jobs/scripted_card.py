"""Jobs for the scripted card of the NVML double: `scripted_card.py JOB`. Its queue works like a GPU's."""

import os
import socket
import sys
import time
from contextlib import suppress

import stepwatch

LOAD = os.path.join(os.environ["NVML_DOUBLE"], "load")
queued_until = 0.0
step = stepwatch.step if os.environ.get("STEPS") else lambda: None


def launch(seconds):
    global queued_until
    start = max(queued_until, time.monotonic())
    queued_until = start + seconds
    with open(LOAD, "a") as file:
        print(round(start * 1e6), round(queued_until * 1e6), file=file)


def synchronize(but_for=0.0):
    time.sleep(max(0.0, queued_until - but_for - time.monotonic()))


def rare_stall():
    """The host sleeps for longer on the other line, where the card hides it."""
    while True:
        for _ in range(15):
            launch(0.1)
            time.sleep(0.08)  # hidden
            synchronize(but_for=0.05)
            step()
        synchronize()
        time.sleep(1)  # the rare stall


def healthy():
    while True:
        launch(0.1)
        time.sleep(0.05)
        synchronize(but_for=0.3)
        step()


def stuck():
    for _ in range(3):
        launch(0.1)
        step()
    time.sleep(600)  # stuck


def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(2)
        while True:
            with suppress(TimeoutError):
                listener.accept()
            launch(0.2)
            synchronize()


print("running", flush=True)
globals()[sys.argv[1]]()
