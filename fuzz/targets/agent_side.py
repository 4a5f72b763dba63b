"""What the agent takes from a daemon, and from its job's environment."""

import contextlib
import json
import math
import os
import socket
import time
from collections.abc import Iterator
from functools import cache
from unittest import mock

from fuzz.checks import check_printed
from fuzz.framing import framed
from fuzz.mutations import mutate_json, to_json
from fuzz.target import Target, scratch
from stepwatch import protocol
from stepwatch.agent.agent import Agent
from stepwatch.agent.frameworks import Framework
from stepwatch.agent.identity import own_identity, rank_and_world_size
from stepwatch.agent.job import Job
from stepwatch.agent.reporter import Reporter
from stepwatch.agent.steps.recorder import Recorder
from stepwatch.agent.steps.timers import Timers
from stepwatch.agent.tracers import nsight
from stepwatch.agent.tracers.ascend import options
from stepwatch.agent.windows.controller import WindowController
from stepwatch.daemon import messages


class _Windows(WindowController):
    """Keeps each request, which the reporter would withdraw when the connection ends."""

    def __init__(self) -> None:
        self.requests: list[protocol.Request] = []
        recorder = Recorder(lambda *_: None)
        super().__init__(recorder, Timers(recorder), Job(Framework()), lambda *_: None, [])

    def __setattr__(self, name: str, value: object) -> None:
        if name == "request" and value is not None:
            self.requests.append(value)
        super().__setattr__(name, value)


@cache
def _agent() -> tuple[socket.socket, Reporter, _Windows]:
    os.environ["STEPWATCH_SOCKET"] = str(scratch("daemon.sock"))
    listener, windows = socket.socket(socket.AF_UNIX), _Windows()
    listener.bind(os.environ["STEPWATCH_SOCKET"])
    listener.listen()
    listener.settimeout(10)
    agent = Agent()
    agent.woke_at = time.perf_counter()
    return listener, Reporter(agent, windows, agent.sampler, []), windows


def check_orders(data: bytes) -> None:
    """The real reporting thread must live to connect again, and the training thread can use what it took."""
    listener, reporter, windows = _agent()
    windows.requests.clear()
    with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
        connection.sendall(framed(data))
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(1 << 16):
            pass
    reporter.wake()
    for request in windows.requests[:]:
        for name, default in protocol.Request._field_defaults.items():
            value = getattr(request, name)
            assert type(value) is type(default) and (isinstance(value, str) or 0 <= value < math.inf), request
        training = _Windows()
        training.request = request
        for unit in ("micro_batch", "step"):
            training.boundary(unit, time.perf_counter_ns())
        for result in training.results:
            protocol.encode(result.message)


def orders() -> Iterator[bytes]:
    opening = {"type": "open_window", **protocol.Request()._asdict()}
    conversation = to_json([{"type": "settings", "report_seconds": 2.0}, opening, {"type": "cancel_window"}])
    yield conversation
    yield framed(conversation)
    yield to_json([opening | {"reason": "scheduled", "every": 50}, {"type": "error", "reason": "too_large"}])


def check_environment(data: bytes) -> None:
    with mock.patch.dict(os.environ, clear=True):
        try:
            os.environ.update(json.loads(data))
        except (ValueError, TypeError, OSError, RecursionError):
            return
        # Whatever the launcher set, the daemon must take the greeting.
        messages.decode(
            protocol.encode(
                {"type": "hello", "version": protocol.VERSION, **own_identity(*rank_and_world_size())}
            )
        )
        check_printed(nsight.own_request, data)
        for api in ("torch", "acl", "ge"):
            check_printed(lambda api=api: options.parse_or_complain(api), data)


def environments() -> Iterator[bytes]:
    yield to_json({"RANK": "1", "WORLD_SIZE": "8", "MASTER_PORT": "29500", "STEPWATCH_NAME": "train"})
    yield to_json({"SLURM_JOB_ID": "41", "SLURM_JOB_NAME": "a.sh", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"})
    yield to_json({"KUBERNETES_SERVICE_HOST": "x", "MASTER_ADDR": "a-master-0", "STEPWATCH_HANDOVER": "20:2"})
    values = {"API": "acl", "LEVEL": "1", "METRIC": "pipe", "DATA": "task_time", "DEVICES": "0,1"}
    yield to_json({options.PREFIX + name: value for name, value in values.items()})


TARGETS = {
    "wire_to_agent": Target(check_orders, orders, mutate_json),
    "agent_environment": Target(check_environment, environments, mutate_json),
}
