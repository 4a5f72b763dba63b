"""The loop waits while it saves."""

from stepwatch.analysis.causes.cause import Evidence, TimedCause


class Checkpoint(TimedCause, name="checkpoint"):
    meaning = "saving checkpoints"
    colour = "#6672c9"
    frames = (
        r"torch/serialization\.py:save|/safetensors/\w+\.py:save"
        r"|torch/distributed/checkpoint/state_dict_saver|/orbax/"
    )
    activity = "Saving checkpoints"

    def advise(self, evidence: Evidence) -> str:
        less = evidence.option("checkpoints")
        if evidence.is_in_jax(self.name):
            return f"{less}, or save in the background with Orbax's AsyncCheckpointer."
        return f"{less}, or save in the background with torch.distributed.checkpoint.async_save."
