"""The loop waits while it saves."""

from stepwatch.analysis.causes.cause import TimedCause


class Checkpoint(TimedCause, name="checkpoint"):
    meaning = "saving checkpoints"
    colour = "#6672c9"
    activity = "Saving checkpoints"
    advice = "Save less often, or in the background with torch.distributed.checkpoint.async_save."
