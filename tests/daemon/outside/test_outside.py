"""Jobs on the NVML double's scripted card, with the agent and from outside. It lists only our jobs."""

import os
import re
import subprocess
import sys

import pytest

from stepwatch.daemon.owners.attribution import in_host_pid_namespace
from tests.support.hardware.nvml_double import GIB, NvmlDouble, h100
from tests.support.processes import JOBS, STEPWATCH, http_get, line_of
from tests.support.verdicts import blamed, has_verdict

SCRIPT = JOBS / "scripted_card.py"
STALL = line_of(SCRIPT, "# the rare stall")
NOBODY = 61001

pytestmark = pytest.mark.skipif(not in_host_pid_namespace(), reason="the double lists the host's process ids")


@pytest.fixture
def card(node):
    return NvmlDouble(node.folder, [h100(scripted=True, processes=[])])


def start(node, card, job, *, agent=False, env=None):
    command = [*([*STEPWATCH, "run", "--"] if agent else []), sys.executable, SCRIPT, job]
    started = node.start(command, card.env | {"STEPS": "1" * agent} | (env or {}))
    started.wait_for_output("running")
    card.set(0, processes=[(started.pid, GIB, 0.5)])
    return started


def serve(node, card, **settings):
    return node.serve(env=card.env, **{"outside_sampling": "own", "sample_interval": "250ms"} | settings)


@pytest.mark.parametrize("agent", [True, False])
def test_the_line_is_where_the_card_idles_and_not_where_the_host_sleeps_longest(node, card, agent):
    daemon, job = serve(node, card), start(node, card, "rare_stall", agent=agent)

    def is_at_one_line(workload):
        return workload["lines"][0]["lost_ratio"] > 0.8 * workload["ledger"]["host_code"]

    workload = blamed(daemon, job, "host_code", STALL, share=0.4, after=12, also=is_at_one_line)

    assert (workload["name"], workload["has_agent"], workload["device_uuid"]) == (
        "scripted_card",
        agent,
        card.uuid(0),
    )
    job.wait_for(lambda: daemon.value("stepwatch_verdict_info", cause="host_code", where=STALL), "the series")
    assert daemon.value("stepwatch_workload_without_agent") == (None if agent else 1)
    token = (node.state_dir / "token").read_text().strip()
    address = f"{daemon.url}/stacks?owner={workload['owner']}&name=scripted_card"
    folded = http_get(address, {"Authorization": f"Bearer {token}"}).decode()
    heaviest = max(folded.splitlines(), key=lambda line: int(line.split()[-1]))
    assert re.fullmatch(rf"host_code;<module> \(.*\);rare_stall \(/.*/{STALL}\) \d+", heaviest)
    job.kill()
    daemon.wait_for(lambda: daemon.workload()["state"] == "ended")


@pytest.mark.parametrize("agent", [True, False])
def test_host_time_that_the_card_hides_is_no_loss(node, card, agent):
    daemon, job = serve(node, card), start(node, card, "healthy", agent=agent)
    workload = blamed(daemon, job, "none", after=5, also=lambda found: found["ledger"]["useful"] > 0.9)
    assert not workload["findings"]


def test_a_job_that_ran_before_the_daemon_and_stands_still_is_stalled_at_its_line(node, card):
    job = start(node, card, "stuck", env={"RANK": "3", "WORLD_SIZE": "4", "STEPWATCH_NAME": "old"})
    daemon = serve(node, card, stall_after="1s")
    where = line_of(SCRIPT, "# stuck")
    job.wait_for(lambda: daemon.value("stepwatch_stack_info", workload="old", rank="3", where=where))
    assert f"profile --pid {job.pid}" in node.command("profile").stderr

    run_id = daemon.workload()["run"]
    daemon.stop()
    daemon = serve(node, card, stall_after="1s")
    job.wait_for(lambda: daemon.workload().get("stack"))
    job.kill()
    daemon.wait_for(lambda: daemon.workload()["state"] == "ended")
    (run,) = daemon.ask({"type": "runs"})["runs"]
    assert (run["id"], run["has_agent"], run["ending"], run["error"]["where"]) == (
        run_id,
        False,
        "killed",
        where,
    )


def test_a_server_of_any_make_is_not_blamed_for_waiting(node, card):
    daemon, job = serve(node, card), start(node, card, "server")
    blamed(daemon, job, "none", after=8, also=lambda found: found["ledger"].get("no_demand", 0) > 0.5)


def test_what_is_not_python_or_has_opted_out_stays_unlisted(node, card):
    daemon, other = serve(node, card), node.start(["sleep", "600"])
    shy = start(node, card, "stuck", env={"STEPWATCH_DISABLE": "1", "STEPWATCH_NAME": "shy"})
    card.set(0, processes=[(other.pid, GIB, 0), (shy.pid, GIB, 0)])
    daemon.wait_for_output(f"process {other.pid} is not a Python")
    last = start(node, card, "stuck")
    card.set(0, processes=[(each.pid, GIB, 0) for each in (other, shy, last)])
    daemon.wait_for(daemon.workload)
    status = daemon.status()
    assert ([each["pid"] for each in status["workloads"]], status["unwatched"]) == ([last.pid], [])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's job")
def test_another_users_job_needs_the_setting_and_the_capability(node, card):
    python = "/usr/bin/python3"
    as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    node.folder.chmod(0o755)
    job = node.start([*as_nobody, python, node.script("import time; time.sleep(600)", "theirs.py")])
    card.set(0, processes=[(job.pid, GIB, 0)])
    without_capability = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    for setting, wrapper, remedy in (
        ("own", [], "outside_sampling"),
        ("all", without_capability, "CAP_SYS_PTRACE"),
    ):
        daemon = serve(node, card, outside_sampling=setting, wrapper=wrapper)
        daemon.wait_for(lambda daemon=daemon: daemon.status()["unwatched"])
        assert re.search(rf"A job is not listed: .*{job.pid}.*{remedy}", node.command("status").stdout)
        assert not daemon.workload()
        daemon.stop()
    command = [*without_capability, *STEPWATCH, "profile", f"--pid={job.pid}"]
    refused = subprocess.run(command, env=node.environment(), capture_output=True, text=True)
    assert refused.returncode == 1 and re.fullmatch(
        r"stepwatch: the kernel .*CAP_SYS_PTRACE.*\n", refused.stderr
    )

    as_in_the_chart = ["setpriv", "--bounding-set=-all,+sys_ptrace,+dac_read_search", "--inh-caps=-all"]
    daemon = serve(node, card, outside_sampling="all", wrapper=as_in_the_chart)
    assert daemon.wait_for(daemon.workload)["owner"] == str(NOBODY)


def test_profile_needs_no_agent_and_no_daemon(node, card):
    job = start(node, card, "rare_stall")
    answer = node.json("profile", "--pid", job.pid, "--seconds", 5, env=card.env)

    assert has_verdict(answer, "host_code", STALL, share=0.4, within=0.15), answer
    assert (answer["steps"], answer["device_uuid"]) == (0, card.uuid(0))
    assert sum(answer["ledger"].values()) == pytest.approx(1)
    assert (
        "time.sleep(1)  # the rare stall"
        in node.command("profile", "--pid", job.pid, "--seconds", 3, env=card.env).stdout
    )
