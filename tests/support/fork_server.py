"""Imports modules once, and forks a real process for each job or daemon, which saves seconds in every test.

Its arguments are a socket's path, where it serves requests, and the modules. With a request in place of the
path it is that one job, with nothing forked.
"""

import importlib
import json
import os
import runpy
import signal
import socket
import sys
import tempfile


def serve(path):
    """Returns a request, in the job's own process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        print("listening", flush=True)
        while True:
            with listener.accept()[0] as connection, connection.makefile("rw", buffering=1) as channel:
                request = json.loads(channel.readline())
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    if (job := os.fork()) == 0:
                        return request
                    print(job, file=channel, flush=True)
                    _, status, usage = os.wait4(job, 0)
                    print(os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024, file=channel, flush=True)
                    os._exit(0)


def become(request):
    os.setsid()
    os.chdir(request["folder"])
    os.environ.update(request["environment"])
    tempfile.tempdir = None
    log = os.open(request["log"], os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)


def run_script(path, *arguments):
    sys.argv[:], sys.path[0] = [path, *arguments], os.path.dirname(path)
    runpy.run_path(path, run_name="__main__")


if __name__ == "__main__":
    for module in sys.argv[2:]:
        importlib.import_module(module)
    if sys.argv[1].startswith("{"):
        request = json.loads(sys.argv[1])
    else:
        become(request := serve(sys.argv[1]))
    sys.argv[1:] = request.get("argv", ())
    function = getattr(importlib.import_module(request["module"]), request["function"])
    getattr(function, "in_job", function)(*request["arguments"])
