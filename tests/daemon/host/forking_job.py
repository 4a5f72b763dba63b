"""Holds memory and forks workers on command, as a training process with a loader does."""

import os
import signal
import sys
import time

HELD_BYTES = 100 << 20
WORK_SECONDS = 0.15


def fork_worker(extra_bytes):
    ready, tell = os.pipe()
    if pid := os.fork():
        os.read(ready, 1)
        return pid
    extra = b"y" * extra_bytes
    while time.process_time() < WORK_SECONDS:
        pass
    os.write(tell, extra[:1] or b".")
    time.sleep(600)
    os._exit(0)


def main():
    held = b"x" * HELD_BYTES  # noqa: F841
    workers = []
    for line in sys.stdin:
        command, *arguments = line.split()
        if command == "fork":
            workers.append(fork_worker(int(arguments[0])))
        elif command == "disown":  # the time of workers then never reaches this process's counters
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        elif command == "end":
            os.kill(workers[-1], signal.SIGKILL)
            try:
                os.waitpid(workers.pop(), 0)
            except ChildProcessError:
                assert signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
        print(flush=True)


if __name__ == "__main__":
    main()
