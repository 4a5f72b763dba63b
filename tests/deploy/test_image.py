"""The Dockerfile's steps, carried out in a folder since there is no container engine.

The dependencies are this environment's, so that nothing is downloaded.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

from tests.support.processes import clean_environment
from tests.support.tools import ROOT


def copy_context(target):
    everything, *lines = (
        line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"
    )
    assert everything == "*"
    target.mkdir()
    for name in (line[1:] for line in lines if line.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, target / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, target)


def instructions(root):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    moved = re.sub(r"(?<=[ =])/", f"{root}/", text)
    return [line.split(" ", 1) for line in moved.splitlines() if line and line[0] != "#"]


def test_the_install_steps_give_an_entry_point_that_serves(node):
    offline = {"PIP_NO_INDEX": 1, "PIP_NO_DEPS": 1, "PIP_NO_BUILD_ISOLATION": 0, "PIP_IGNORE_INSTALLED": 1}
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    environment = clean_environment(PATH=path, PYTHONPATH=sysconfig.get_path("purelib"), **offline)
    command = []
    for verb, rest in instructions(node.folder):
        if verb == "COPY" and rest.startswith(". "):
            context = node.folder / rest.split()[1]
            copy_context(context)
        elif verb == "COPY":  # all that the last stage has of the first
            shutil.rmtree(context)
            assert rest.split()[1] == rest.split()[2] and os.path.isdir(rest.split()[1])
        elif verb == "RUN":
            subprocess.run(rest, shell=True, env=environment, cwd=node.folder, check=True)
        elif verb == "ENV":
            environment |= dict(pair.replace("$PATH", os.defpath).split("=") for pair in rest.split())
        elif verb in ("ENTRYPOINT", "CMD"):
            command += json.loads(rest)
        else:
            assert verb in ("FROM", "EXPOSE")

    daemon = node.start_daemon(command, environment | {"STEPWATCH_LISTEN": "127.0.0.1:0"})
    assert daemon.samples("stepwatch_device_up")
    assert daemon.socket.startswith(f"{node.folder}/run/")
    for arguments in (["install-agent", "agent"], ["generate", "--out", "generated"]):
        subprocess.run([command[0], *arguments], env=environment, cwd=node.folder, check=True)
    daemon.stop()
