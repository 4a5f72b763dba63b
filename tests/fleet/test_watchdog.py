"""The watchdog is fed only while the daemon does its work."""

import socket
import sys

import pytest

# The real daemon, with one of its parts broken while a file exists.
BREAKABLE = """
import os, sys, time
from stepwatch.cli import main
from stepwatch.daemon import notify, sampling, web

def stuck(method):
    def run(*arguments):
        while os.path.exists(flag):
            time.sleep(0.02)
        return method(*arguments)
    return run

part, flag = sys.argv[1:3]
if part == "sampling":
    notify.SAMPLING_GRACE_SECONDS = 0.5
    sampling.Sampling.sample_devices = stuck(sampling.Sampling.sample_devices)
else:
    notify._HTTP_SECONDS = 0.5
    web.WebServer.process_request = stuck(web.WebServer.process_request)
sys.argv[1:] = sys.argv[6:]
main()
"""


@pytest.mark.parametrize("part", ["sampling", "HTTP"])
def test_a_stuck_part_starves_the_watchdog_though_the_loop_turns(node, part):
    flag = node.folder / "broken"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(node.folder / "notify"))
        systemd.settimeout(90)
        environment = {"NOTIFY_SOCKET": node.folder / "notify", "WATCHDOG_USEC": 400_000}
        daemon = node.serve(env=environment, wrapper=[sys.executable, "-c", BREAKABLE, part, flag])
        messages = iter(lambda: systemd.recv(999).decode(), None)
        assert next(messages) == "READY=1"
        assert any(message.startswith("WATCHDOG=1") for message in messages)

        flag.touch()
        assert any(message.startswith(f"STATUS={part}") for message in messages)
        assert daemon.status()["devices"]
        flag.unlink()
        assert any(message.startswith("WATCHDOG=1") for message in messages)
