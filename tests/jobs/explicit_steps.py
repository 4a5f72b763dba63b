"""`COUNT SECONDS`: steps with no framework."""

import sys
import time

import stepwatch

for _ in range(int(sys.argv[1])):
    time.sleep(float(sys.argv[2]))
    stepwatch.step()
assert "torch" not in sys.modules
