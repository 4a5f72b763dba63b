"""Speaks the agent's side of the protocol, for tests of the daemon that need exact or absurd input."""

import socket

from stepwatch.agent import wire


def connect(daemon, *messages):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(str(daemon.socket))
    for message in messages:
        wire.send(connection, message)
    return connection


def hello(name, **fields):
    return {"type": "hello", "version": wire.VERSION, "name": name, **fields}


def report(steps, device_uuid=None, **fields):
    """Steps of 100 ms, of which 40 go to input."""
    site = {"file": "/srv/train.py", "line": 41, "function": "main"}
    counts = {"steps": steps, "micro_batches": steps, "samples": 32 * steps}
    waits = {"seconds": 0.04 * steps, "calls": steps, "site": site}
    memory = {"allocated_bytes": 10**9, "reserved_bytes": 4 * 10**9, "peak_bytes": 3 * 10**9}
    return {
        "type": "report",
        **counts,
        "timed": {**counts, "seconds": 0.1 * steps, "input": waits},
        "step_buckets": [steps * (bound == 0.1) for bound in (*wire.STEP_BUCKETS, None)],
        "step_bucket_seconds": 0.1 * steps,
        "timer_seconds": dict.fromkeys(wire.TIMERS, 0) | {"input": 0.04 * steps},
        "facts": {"device": "cuda" if device_uuid else "cpu"},
        "device_uuid": device_uuid,
        "allocator": {**memory, "retries": 1, "out_of_memory": 0} if device_uuid else None,
        "moving": True,
        **fields,
    }


def receive(connection, kind):
    while (message := wire.receive(connection))["type"] != kind:
        pass
    return message
