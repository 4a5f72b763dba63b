"""Forks with the agent awake, and with as many threads of its own as the argument says."""

import os
import sys
import threading

import stepwatch

stepwatch.step()
for _ in range(int(sys.argv[1])):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
if os.fork() == 0:
    os._exit(0)
os.wait()
