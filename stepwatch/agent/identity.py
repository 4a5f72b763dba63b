"""What the process calls itself. All ranks of a run come to the same name without talking."""

import os
import re
import socket
import sys
import zlib
from collections.abc import Mapping

from stepwatch.protocol import Message

# Scripts whose name says nothing about the job, so that their folder names it.
_VAGUE_SCRIPTS = ("__main__", "main")
_VAGUE_SLURM_NAMES = (
    "",
    "bash",
    "sh",
    "zsh",
    "wrap",
    "sbatch",
    "interactive",
    "python",
    "python3",
    "torchrun",
)
# What controllers add to a job's name to name its pods: a role, indices, and hashes with no vowels.
_POD_SUFFIX = re.compile(
    r"(-(master|worker|launcher|head|node|chief))?(-\d{1,5}){0,2}"
    r"((-[bcdfghjklmnpqrstvwxz24-9]{8,10})?-[bcdfghjklmnpqrstvwxz24-9]{5})?$"
)
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_RUN_VARIABLES = ("SLURM_JOB_ID", "OMPI_MCA_ess_base_jobid", "TORCHELASTIC_RUN_ID", "MASTER_PORT")


def own_identity(rank: int, world_size: int) -> Message:
    return identity(
        rank, world_size, os.environ, (getattr(sys, "argv", None) or [""])[0], socket.gethostname()
    )


def identity(rank: int, world_size: int, environment: Mapping[str, str], script: str, host: str) -> Message:
    return {
        "name": workload_name(environment, script, host),
        "run": run_id(environment) if world_size > 1 else None,
        "rank": rank,
        "world_size": world_size,
        "pid": os.getpid(),
        "alerts": environment.get("STEPWATCH_ALERTS", "").lower() not in ("0", "off", "false", "no"),
    }


def workload_name(environment: Mapping[str, str], script: str, host: str) -> str:
    if name := environment.get("STEPWATCH_NAME"):
        return name
    if job := environment.get("SLURM_JOB_ID"):
        name = os.path.splitext(environment.get("SLURM_JOB_NAME", ""))[0]
        return f"{_script_name(script) if name in _VAGUE_SLURM_NAMES else name}-{job}"
    if "KUBERNETES_SERVICE_HOST" in environment:
        # The first rank's pod, where it is named, because a job's pods may differ in more than a suffix.
        first = environment.get("MASTER_ADDR", "").partition(".")[0]
        pod = first if re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)+", first) else host.partition(".")[0]
        return _POD_SUFFIX.sub("", pod, count=1) or pod
    return _script_name(script)


def _script_name(script: str) -> str:
    stem = os.path.splitext(os.path.basename(script))[0]
    if stem == "ipykernel_launcher":
        return "notebook"
    if stem in _VAGUE_SCRIPTS:
        return os.path.basename(os.path.dirname(os.path.abspath(script))) or stem
    return stem if stem and not stem.startswith("-") else "python"


def rank_and_world_size(environment: Mapping[str, str] = os.environ) -> tuple[int, int]:
    for rank, size in _RANK_VARIABLES:
        if all(re.fullmatch(r"[0-9]{1,9}", environment.get(name, "")) for name in (rank, size)):
            return int(environment[rank]), int(environment[size])
    return 0, 1


def run_id(environment: Mapping[str, str] = os.environ) -> str:
    """Not from MASTER_ADDR, which some launchers set to localhost on the first node only."""
    return digest(*(environment.get(name) for name in _RUN_VARIABLES))


def digest(*values: object) -> str:
    return f"{zlib.crc32(ascii(values).encode()):08x}"
