"""The loop waits for a compiler."""

from stepwatch.analysis.causes.cause import Evidence, TimedCause


class Compile(TimedCause, name="compile"):
    meaning = "compiling"
    colour = "#c78fd9"
    frames = (
        r"torch/_dynamo/convert_frame\.py|torch/_inductor/(compile_fx|async_compile)\.py|/triton/compiler/"
        r"|jax/_src/(compiler\.py|interpreters/(partial_eval|mlir)\.py)"
    )
    activity = "Compiling"
    advice = "Run with TORCH_LOGS=recompiles to see what changes, then pad shapes or mark them dynamic."

    def advise(self, evidence: Evidence) -> str:
        if evidence.is_in_jax(self.name):
            return "Run with JAX_EXPLAIN_CACHE_MISSES=1 to see what changes, then pad shapes to a few sizes."
        return self.advice
