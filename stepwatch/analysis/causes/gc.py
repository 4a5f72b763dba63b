"""Python's garbage collector stops every thread."""

from stepwatch.analysis.causes.cause import TimedCause


class Gc(TimedCause, name="gc"):
    meaning = "garbage collection"
    colour = "#a5a526"
    activity = "Garbage collection"
    advice = "Call gc.collect() less often, and gc.freeze() after set-up so that collections skip what lasts."
