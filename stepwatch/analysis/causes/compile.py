"""The loop waits for a compiler."""

from stepwatch.analysis.causes.cause import TimedCause


class Compile(TimedCause, name="compile"):
    meaning = "compiling"
    colour = "#c78fd9"
    activity = "Compiling"
    advice = "Run with TORCH_LOGS=recompiles to see what changes, then pad shapes or mark them dynamic."
