"""The watchdog is fed only while the daemon does its work."""

import os
import time

import pytest

from stepwatch.daemon import sampling, service
from stepwatch.daemon.web import handlers, server
from tests.support.notify_socket import notify_socket
from tests.support.processes import calling


def break_while(flag, part):
    def stuck(method):
        def run(*arguments):
            while os.path.exists(flag):
                time.sleep(0.02)
            return method(*arguments)

        return run

    if part == "sampling":
        service.GRACE_SECONDS = 0.5
        sampling.Sampling.sample_devices = stuck(sampling.Sampling.sample_devices)
    else:
        server._HEALTH_CHECK_SECONDS = 0.5
        handlers.HealthHandler.get = stuck(handlers.HealthHandler.get)


@pytest.mark.parametrize("part", ["sampling", "HTTP"])
def test_a_stuck_part_starves_the_watchdog_though_the_loop_turns(node, part):
    flag = node.folder / "broken"
    with notify_socket(node) as (systemd, environment):
        daemon = node.serve(env=environment, wrapper=calling(break_while, flag, part))
        messages = iter(lambda: systemd.recv(999).decode(), None)
        assert next(messages) == "READY=1"
        assert any(message.startswith("WATCHDOG=1") for message in messages)

        flag.touch()
        assert any(message.startswith(f"STATUS={part}") for message in messages)
        assert daemon.status()["devices"]
        flag.unlink()
        assert any(message.startswith("WATCHDOG=1") for message in messages)
