"""Forks the jobs of `short_jobs`, so that each need not load torch. A line of input starts one."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
import traceback

import torch

import stepwatch

STEPS = 10
stopped = threading.Event()


def train(socket, name, ending):
    """Unless its ending is plain, it goes on until it gets a signal."""
    os.environ["STEPWATCH_SOCKET"] = socket
    stepwatch.start(name)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(torch.ones(STEPS * 8, 64), batch_size=8)
    while True:
        for batch in loader:
            with stepwatch.section(f"forward of {name}"):
                loss = model(batch).sum()
            loss.backward()
            optimizer.step()
            time.sleep(0 if ending == "plain" else 0.01)  # as if it waited for a device
        if ending == "plain" or stopped.is_set():
            return


def main():
    torch.optim.SGD([torch.ones(1)], lr=0.01).step()  # loads what the first optimiser needs
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    gc.freeze()  # or each job's first collection would copy all of torch
    for line in sys.stdin:
        if not (pid := os.fork()):
            try:
                atexit._clear()
                train(*line.split())
                atexit._run_exitfuncs()  # the rest of an exit would spend half a second on unloading torch
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
