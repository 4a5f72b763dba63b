"""Speaks for a training process on a GPU that is not there: NAME UUID. With no arguments it asks instead."""

import json
import sys

from stepwatch import protocol


def ask(question):
    with protocol.connect(60) as connection:
        protocol.send(connection, question)
        return protocol.receive(connection, 1 << 24)


if sys.argv[1:]:
    connection = protocol.connect(None)
    protocol.send(
        connection, {"type": "hello", "version": protocol.VERSION, "name": sys.argv[1], "owner": "chosen"}
    )
    protocol.send(connection, {"type": "report", "device_uuid": sys.argv[2], "facts": {"device": "cuda"}})
    while connection.recv(4096):
        pass
else:
    names = sorted(workload["name"] for workload in ask({"type": "status"})["status"]["workloads"])
    print(json.dumps([names, ask({"type": "pause", "seconds": 0})["type"] == "paused"]))
