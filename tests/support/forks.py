"""A job that forks, on the CPU or a GPU. Unlike multiprocessing's children, these run C's exit handlers."""

import ctypes
import os
import sys
import threading
import time
import warnings

import torch

from tests.support.in_job import count

MOMENTS = ("before_any_window", "after_a_window", "inside_a_window", "from_c_code", "from_another_thread")


def assert_children_exit(loop, moment):
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    statuses, libc = [], ctypes.PyDLL(None)

    def fork(leave=sys.exit, split=os.fork):
        if (child := split()) == 0:
            libc.alarm(30)
            leave(7)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    if moment in ("after_a_window", "from_c_code"):
        loop.window()
    elif moment != "before_any_window":
        loop.open_window()
    if moment == "from_another_thread":
        (thread := threading.Thread(target=fork, args=[libc.exit])).start()
        thread.join()
    elif moment == "from_c_code":
        # Unlike C code, this child runs Python, so no thread that it lacks may have asked for the GIL.
        sys.setswitchinterval(100)
        time.sleep(0)
        fork(libc.exit, libc.fork)
        sys.setswitchinterval(0.005)
    else:
        fork()

    loop.windows.close()
    assert count(loop.window()[2], "kernel" if loop.device == "cuda" else "cpu_op") > 0
    fork()
    with torch.profiler.profile() as theirs:
        loop.steps()
    assert any(event.name == "aten::addmm" for event in theirs.events())
    assert statuses == [7, 7], statuses
