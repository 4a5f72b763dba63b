"""The example prologs and epilog, and the folder that they keep."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stepwatch.cli.run import with_agent
from stepwatch.daemon.owners.slurm import MappingFolder
from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.node_parts import AGENT
from tests.support.processes import JOBS
from tests.support.tools import ROOT, require_tool


def start_script(name, **environment):
    """With no environment but its own, as under slurmd."""
    variables = {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        [ROOT / "examples/slurm" / name], env=variables, stdout=subprocess.PIPE, text=True
    )


def start_hook(name, folder, job, gpus=""):
    require_tool("flock")
    details = {"SLURM_JOB_UID": os.geteuid(), "SLURM_JOB_ACCOUNT": "physics"}
    return start_script(name, JOB_MAPPING_DIR=folder, SLURM_JOB_ID=job, SLURM_JOB_GPUS=gpus, **details)


def finish(*scripts):
    outputs = [script.communicate()[0] for script in scripts]
    assert [script.returncode for script in scripts] == [0] * len(scripts)
    return outputs[0]


def jobs_in(folder):
    read = MappingFolder(folder, "index")
    return sorted(
        (grant.device.value, grant.allocation.slurm_job) for grant in read.assignments
    ), read.problems


def test_a_job_lands_on_the_right_cards_though_every_numbering_differs(node):
    double = NvmlDouble(node.folder, [h100(minor=minor, processes=[]) for minor in (1, 2, 0)])
    daemon = node.serve(env=double.env, slurm_gpu_numbering="minor")
    finish(start_hook("prolog.sh", node.slurm_mapping_dir, 41, "2,0"))
    node.start([*AGENT, "train", double.uuid(2).removeprefix("GPU-")])  # CUDA's device 1

    def allocated():
        found = daemon.samples("stepwatch_device_allocation_info", slurm_job="41", slurm_account="physics")
        return {sample.labels["uuid"]: sample.labels["owner"] for sample in found}

    (workload,) = daemon.wait_for(lambda: daemon.samples("stepwatch_workload_info", uuid=double.uuid(2)))
    owner = workload.labels["owner"]
    daemon.wait_for(lambda: allocated() == {double.uuid(1): owner, double.uuid(2): owner})
    assert [sample.value for sample in daemon.samples("stepwatch_device_owner_processes")] == [0, 0]

    (node.slurm_mapping_dir / "1").write_text("41,42\n")
    daemon.wait_for_output(r"source slurm is down \(bad_file\).*/1: line 1 is '41,42'")
    assert len(allocated()) == 2
    (node.slurm_mapping_dir / "1").unlink()
    finish(start_hook("epilog.sh", node.slurm_mapping_dir, 41))
    daemon.wait_for(lambda: not daemon.samples("stepwatch_device_owner_info"))
    assert daemon.value("stepwatch_source_up", source="slurm") == 1


def test_the_epilog_leaves_the_summary_of_its_own_job_for_its_owner(node):
    require_tool("setpriv")
    if os.geteuid() != 0:
        pytest.skip("an epilog runs as root")
    node.serve()
    for job, name in (("41", "llama"), ("42", "other")):
        slurm = with_agent({"SLURM_JOB_ID": job, "SLURM_JOB_NAME": name}, None)
        node.start([sys.executable, ROOT / "tests/live/runs/steps_and_ends.py", "raises"], slurm).finish(1)
    (folder := node.folder / "my work").mkdir()
    variables = {
        "SLURM_JOB_UID": 0,
        "SLURM_JOB_GID": 0,
        "SLURM_JOB_WORK_DIR": folder,
        "SLURMD_NODENAME": "n1",
    }
    variables |= {"SUMMARY_COMMAND": Path(sys.executable).with_name("stepwatch")}
    variables |= {"STEPWATCH_SOCKET": node.socket, "JOB_MAPPING_DIR": node.slurm_mapping_dir}
    finish(*(start_script("epilog.sh", SLURM_JOB_ID=job, **variables) for job in (41, 43)))

    (file,) = folder.iterdir()
    assert (file.name, file.stat().st_mode & 0o777) == ("stepwatch-41-n1.txt", 0o600)
    assert re.match(r"llama-41 \(run \w+\): failed with MemoryError at", text := file.read_text())
    assert text.count("(run ") == 1


def test_jobs_that_share_a_card_come_and_go_at_once(tmp_path):
    finish(*(start_hook("prolog.sh", tmp_path, job, "0,1") for job in (1, 11, 12, 13, 1)))
    finish(*(start_hook("epilog.sh", tmp_path, job) for job in (1, 12, 99)))
    assert jobs_in(tmp_path) == ([("0", "11"), ("0", "13"), ("1", "11"), ("1", "13")], [])

    finish(*(start_hook("epilog.sh", tmp_path, job) for job in (11, 13)))
    assert os.listdir(tmp_path) == [".lock"]


def test_the_hooks_never_drain_a_node(tmp_path):
    (tmp_path / "file").touch()
    finish(*(start_hook(name, tmp_path / "file/jobs", 1, "0") for name in ("prolog.sh", "epilog.sh")))


def test_the_task_prolog_gives_a_job_the_agent_once(node):
    agent = node.folder / "agent"
    assert finish(start_script("task-prolog.sh", AGENT_DIR=agent)) == ""
    node.command("install-agent", agent)

    line = finish(start_script("task-prolog.sh", AGENT_DIR=agent, PYTHONPATH="/own code"))
    assert line == f"export PYTHONPATH={agent}:/own code\n"
    path = line.strip().partition("=")[2]
    assert finish(start_script("task-prolog.sh", AGENT_DIR=agent, PYTHONPATH=path)) == ""
    assert (
        node.start([sys.executable, JOBS / "loaded.py"], {"PYTHONPATH": path}).finish() == "['stepwatch']\n"
    )


@pytest.mark.parametrize(
    "content",
    [b"41\n42", b"\xef\xbb\xbf41\r\n42\r\n", "41\n42\n".encode("utf-16"), b"# jobs\n\n 41 \n42\t\n41\n"],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, content):
    (tmp_path / "0").write_bytes(content)

    assert jobs_in(tmp_path) == ([("0", "41"), ("0", "42")], [])


@pytest.mark.parametrize("line", [b"jobid", b"41 42", b"41.0", b"\xff\x00", b"1" * 99])
def test_a_bad_line_is_named_and_costs_only_itself(tmp_path, line):
    (tmp_path / "0").write_bytes(b"7\n" + line)
    jobs, (problem,) = jobs_in(tmp_path)

    assert jobs == [("0", "7")]
    assert problem.startswith(f"{tmp_path}/0: line 2 is ")


def test_what_is_no_mapping_file_is_passed_over(tmp_path):
    os.mkfifo(tmp_path / "0")
    (tmp_path / "1").mkdir()
    (tmp_path / "2.tmp").write_text("41")
    (tmp_path / "3").write_text("41\n" * 50_000)

    assert jobs_in(tmp_path) == ([], [f"{tmp_path}/3: over 64 KiB, which is too large for a mapping file"])
