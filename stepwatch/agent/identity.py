"""What the process calls itself: its workload's name, its rank and the size of its job."""

from __future__ import annotations

import os
import sys

from stepwatch.agent.wire import Message

# Scripts whose name says nothing about the job, so that their folder names it.
_VAGUE_SCRIPTS = ("__main__", "main")


def identity() -> Message:
    rank, world_size = rank_and_world_size()
    alerts = os.environ.get("STEPWATCH_ALERTS", "").lower() not in ("0", "off", "false", "no")
    return {
        "name": workload_name(),
        "rank": rank,
        "world_size": world_size,
        "pid": os.getpid(),
        "alerts": alerts,
    }


def workload_name() -> str:
    if name := os.environ.get("STEPWATCH_NAME"):
        return name
    script: str = (getattr(sys, "argv", None) or [""])[0]
    stem = os.path.splitext(os.path.basename(script))[0]
    if stem == "ipykernel_launcher":
        return "notebook"
    if stem in _VAGUE_SCRIPTS:
        return os.path.basename(os.path.dirname(os.path.abspath(script))) or stem
    return stem if stem and not stem.startswith("-") else "python"


def rank_and_world_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for rank, size in (
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ):
        if os.environ.get(rank, "").isdecimal() and os.environ.get(size, "").isdecimal():
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1
