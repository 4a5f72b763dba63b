"""Speaks for a training process on a GPU that is not there: NAME UUID. With no arguments it asks instead."""

import json
import sys

from stepwatch.agent import wire


def ask(question):
    with wire.connect(60) as connection:
        wire.send(connection, question)
        return wire.receive(connection, 1 << 24)


if sys.argv[1:]:
    connection = wire.connect(None)
    wire.send(connection, {"type": "hello", "version": wire.VERSION, "name": sys.argv[1], "owner": "chosen"})
    wire.send(connection, {"type": "report", "device_uuid": sys.argv[2], "facts": {"device": "cuda"}})
    while connection.recv(4096):
        pass
else:
    names = sorted(workload["name"] for workload in ask({"type": "status"})["status"]["workloads"])
    print(json.dumps([names, ask({"type": "pause", "seconds": 0})["type"] == "paused"]))
