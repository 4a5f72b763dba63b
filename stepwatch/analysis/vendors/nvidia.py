"""Advice for NVIDIA's GPUs, with the Nsight Compute command that collects a kernel's roofline."""

import re

from stepwatch.records.analysis import CauseName
from stepwatch.records.job import JobFacts

COMMAND_START = "STEPWATCH_HANDOVER="
_COMMAND = COMMAND_START + (
    "20:1 stepwatch run -- ncu --profile-from-start off --clock-control none "
    "--set roofline --section Occupancy {filter}--csv --page raw --log-file kernels.csv COMMAND"
)


def made(facts: JobFacts) -> bool:
    return facts.device == "cuda" and "AMD" not in (facts.device_name or "")  # ROCm calls itself cuda too


def adapt(advice: str, cause: CauseName, kernel: str | None) -> str:
    if cause == "throttled":
        return f"{advice} `nvidia-smi -q -d POWER,CLOCK` shows its state."
    return f"{advice} To look inside the longest such kernel: {ncu_command(kernel)}" if kernel else advice


def ncu_command(kernel: str | None = None) -> str:
    name = _function_name(kernel or "")
    return _COMMAND.format(filter=f"-k regex:{name} -c 5 " if name else "")


def _function_name(kernel: str) -> str:
    """ncu matches the bare function's name. What is left has nothing that a shell or a pattern acts on."""
    kernel = re.sub(r"\(anonymous namespace\)|<unnamed>", "", kernel)
    words = re.findall(r"\w+", re.split(r"[<(]", kernel)[0], re.ASCII)
    return words[-1][:200] if words and not words[-1].startswith("_Z") else ""
