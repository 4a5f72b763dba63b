"""Two real NCCL ranks on one GPU. The rules that join nodes are tested with gloo, in `tests/live`."""

import sys
from pathlib import Path

import pytest

from tests.support.http_clients import bearer
from tests.support.processes import STEPWATCH, http_get, line_of
from tests.support.servers.prometheus import with_quick_rules
from tests.support.torchrun import two_ranks

JOB = Path(__file__).parent / "jobs" / "ranks.py"
pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def daemon(node):
    return node.serve(window_interval="2s", verdict_span="5s", stall_after="5s")


def start_ranks(node, daemon):
    """Gives the job and the file that names its trouble, once both ranks have had healthy windows."""
    trouble = node.script("", "trouble")
    command = [*STEPWATCH, "run", "--", sys.executable, *two_ranks(), JOB, trouble]
    job = node.start(command, {"TORCH_FR_BUFFER_SIZE": "2000", "GLOO_SOCKET_IFNAME": "lo"})
    job.wait_for(lambda: all(len(daemon.good_windows(rank=rank)) >= 3 for rank in (0, 1)), "windows", 180)
    return job, trouble


def test_a_slow_rank_uneven_work_and_a_skipped_collective_are_named(node, daemon):
    job, trouble = start_ranks(node, daemon)

    def fixes(rank):
        return {each["fix"]: each["where"] for each in daemon.workload(rank=rank)["findings"]}

    def status():
        return " ".join(node.command("status").stdout.split())

    def await_views(words):
        address = f"{daemon.url}/runs/{daemon.workload()['run']}"
        job.wait_for(lambda: words in status(), lambda: f"{words}, in {status()}")
        job.wait_for(lambda: words in http_get(address, bearer(daemon)).decode(), f"the page: {words}")

    assert [daemon.workload(rank=rank)["straggler"] for rank in (0, 1)] == [None, None]

    trouble.write_text("slow")
    slow_line = line_of(JOB, "slow line")
    job.wait_for(lambda: fixes(0).get("slow_rank") == slow_line, "the wait for rank 1")
    await_views(f"Rank 1 holds its peers back, because it loses time to host_code at {slow_line}.")

    trouble.write_text("uneven")
    job.wait_for(lambda: all("uneven_work" in fixes(rank) for rank in (0, 1)), "uneven work")
    await_views("The ranks get uneven work")

    trouble.write_text("skip")
    skipper = line_of(JOB, "skipper's line")
    await_views(f"Rank 1 at {skipper} has not joined collective")
    # A rank tells its line one report before its groups.
    await_views("The missing side waits in group default_pg instead")
    hang = daemon.workload(rank=0)["hang"]
    assert (hang["group"], hang["waiting"], hang["instead"]) == ("1", [0], "default_pg")
    assert daemon.value("stepwatch_collectives_joined", rank="1", group="1") == hang["number"] - 1


def test_the_alerts_name_them_too(node, daemon):
    prometheus = with_quick_rules(node, [daemon])
    job, trouble = start_ranks(node, daemon)

    def await_alert(name, is_right):
        def alert():
            return prometheus.alert(name) | prometheus.alert(name, "labels")

        job.wait_for(lambda: is_right(alert()), lambda: f"{name}, and not {alert()}")

    await_alert("StepwatchStraggler", lambda alert: not alert)

    trouble.write_text("slow")
    slow = {"fix": "slow_rank", "rank": "1", "where": line_of(JOB, "slow line")}
    await_alert("StepwatchStraggler", lambda alert: slow.items() <= alert.items())

    trouble.write_text("uneven")
    await_alert("StepwatchStraggler", lambda alert: alert.get("fix") == "uneven_work")

    trouble.write_text("skip")
    joined = job.wait_for(
        lambda: daemon.value("stepwatch_collectives_joined", rank="1", group="1"), "the hang"
    )
    skipper = line_of(JOB, "skipper's line")
    words = f"has not joined collective {joined + 1:.0f} of group 1, and is at {skipper}"
    await_alert("StepwatchWorkloadStalled", lambda alert: words in alert.get("description", ""))
