"""Only a comparison of ranks shows this, so `diagnose/stragglers.py` writes its finding."""

from stepwatch.analysis.causes.cause import Cause


class Straggler(Cause, name="straggler"):
    meaning = "waiting for a slower rank"
    colour = "#f08f9b"
    keeps_device_busy = True
