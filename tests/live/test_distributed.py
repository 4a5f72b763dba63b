"""Real torchrun jobs over gloo, with their ranks split between two daemons that never talk."""

import shutil
import signal
import sys
from collections import Counter

import psutil
import pytest

from tests.support.clock import SkewedClock
from tests.support.http_clients import bearer
from tests.support.limits import set_limits
from tests.support.processes import STEPWATCH, calling, http_get, line_of, new_node
from tests.support.servers.prometheus import free_address, with_quick_rules

pytestmark = pytest.mark.timeout(420)


@pytest.fixture
def other():
    with new_node() as other:
        yield other


def start_ranks(node, other, wrapper=()):
    """Ranks 0 and 1 run on `node`, and rank 2 on `other`, whose clock is ahead."""
    script, trouble = node.job("pretrain", "pretrain"), node.script("", "trouble")
    settings = {"window_interval": "2s", "stall_after": "3s", "verdict_span": "15m", "wrapper": wrapper}
    ahead = SkewedClock(other.folder, 7).env
    daemons = node.serve(**settings), other.serve(env=ahead, **settings)
    started = [daemon.value("stepwatch_start_timestamp_seconds") for daemon in daemons]
    assert started[1] - started[0] > 7
    host, port = free_address().split(":")
    launchers = [
        place.start(
            [
                *(*STEPWATCH, "run", "--", sys.executable, "-m", "torch.distributed.run", "--nnodes=2"),
                *(f"--node-rank={index}", f"--nproc-per-node={2 - index}"),
                *(f"--master-addr={host}", f"--master-port={port}", script),
            ],
            {"GLOO_SOCKET_IFNAME": "lo", **(ahead if index else {})},
        )
        for index, place in enumerate((node, other))
    ]
    return launchers[0], {0: daemons[0], 1: daemons[0], 2: daemons[1]}, script, trouble


def test_windows_open_on_the_same_step_and_no_healthy_rank_is_blamed(node, other):
    # A daemon leaves windows out while its analyses wait, as they do on a crowded machine at this interval.
    job, daemon_of, _, _ = start_ranks(node, other, calling(set_limits, {"WAITING_ANALYSES": 1000}))
    opened = {}

    def agree():
        for rank, daemon in daemon_of.items():
            windows = daemon.workload("pretrain", rank).get("windows", ())
            opened[rank] = [window["first_step"] for window in windows if window["reason"] == "scheduled"]
        if min(map(len, opened.values())) < 21:
            return False
        last = min(steps[-1] for steps in opened.values())
        ranks_at = Counter(step for steps in opened.values() for step in steps if step <= last)
        latest = [ranks_at[step] for step in sorted(ranks_at)[-21:]]
        return 3 * latest.count(3) >= 0.95 * sum(latest)

    def account():
        logs = "\n".join(daemon_of[rank].output[-2000:] for rank in (0, 2))
        return f"windows on the same steps, and not on {opened}:\n{logs}"

    job.wait_for(agree, account, timeout=250)
    # A crowded machine does make a rank late now and then.
    for rank, daemon in daemon_of.items():
        ledger = daemon.workload("pretrain", rank)["since_start"]["ledger_by_phase"]["training"]
        assert ledger.get("straggler", 0) < 0.15 * sum(ledger.values())


def test_all_views_name_a_slow_rank_uneven_work_and_a_skipped_collective(node, other):
    job, daemon_of, script, trouble = start_ranks(node, other)
    daemons = daemon_of[0], daemon_of[2]
    prometheus = with_quick_rules(node, daemons)
    for rank, daemon in daemon_of.items():
        job.wait_for(lambda d=daemon, r=rank: len(d.good_windows("pretrain", r)) >= 4, "healthy windows")
    assert len(prometheus.query('stepwatch_workload_info{workload="pretrain",world_size="3"}')) == 3

    def main_finding(rank):
        workload = daemon_of[rank].workload("pretrain", rank)
        found = (each for each in workload["findings"] if each["cause"] == workload["cause"])
        return next(((each["cause"], each["fix"], each["where"]) for each in found), None)

    def await_views(sentence):
        """Of the first node."""
        address = f"{daemons[0].url}/runs/{daemons[0].workload('pretrain')['run']}"
        job.wait_for(lambda: sentence in http_get(address, bearer(daemons[0])).decode(), "the page")
        for view in ("status", "top"):
            job.wait_for(lambda v=view: sentence in " ".join(node.command(v).stdout.split()), view)

    job.wait_for(lambda: not prometheus.alert("StepwatchStraggler", "labels"), "no alert")

    # Only Prometheus can compare this one with its peers.
    trouble.write_text("slow 2")
    slow_line = line_of(script, "slow line")

    def names_slow(rank):
        found = prometheus.alert("StepwatchStraggler") | prometheus.alert("StepwatchStraggler", "labels")
        return [found.get(name) for name in ("fix", "rank", "where")] == ["slow_rank", rank, slow_line]

    job.wait_for(lambda: names_slow("2"), "the straggler's alert")
    job.wait_for(lambda: (main_finding(0) or [None])[0] == "communication", "a wait with no culprit")

    (node.folder / "ranks").mkdir()
    slow_since = daemons[1].good_windows("pretrain")[-1]["first_step"]
    for rank, daemon in daemon_of.items():
        window = job.wait_for(
            lambda d=daemon, r=rank: (
                (last := d.good_windows("pretrain", r)[-1])["first_step"] >= slow_since and last
            )
        )
        shutil.copy(
            daemon.ask({"type": "stored_window", "id": window["id"]})["window"]["trace"],
            node.folder / "ranks",
        )
    folder = node.json("analyze", "ranks")
    assert [(each["rank"], each["cause"], each["where"]) for each in folder["stragglers"]] == [
        (2, "host_code", slow_line)
    ]
    assert [each["cause"] for each in folder["analyses"]] == ["straggler", "straggler", "host_code"]

    trouble.write_text("slow 1")
    job.wait_for(lambda: main_finding(0) == ("straggler", "slow_rank", slow_line), "the wait for rank 1")
    await_views(f"Rank 1 holds its peers back, because it loses time to host_code at {slow_line}.")
    job.wait_for(lambda: names_slow("1"), "the alert on rank 1")
    assert daemons[0].value("stepwatch_lost_seconds_total", rank="0", cause="straggler") > 0

    trouble.write_text("uneven")

    def is_uneven(rank):
        """The sleep that stands for its work is a finding of the same size."""
        findings = daemon_of[rank].workload("pretrain", rank)["findings"]
        return ("straggler", "uneven_work") in [(each["cause"], each["fix"]) for each in findings]

    job.wait_for(lambda: all(map(is_uneven, range(3))), "uneven work")
    await_views("The ranks get uneven work")
    job.wait_for(lambda: prometheus.alert("StepwatchStraggler").get("fix") == "uneven_work", "its alert")

    trouble.write_text("skip 1")
    skipper, waiting = line_of(script, "skipper's line"), line_of(script, "waiting line")
    hang = job.wait_for(
        lambda: (
            (found := daemons[0].workload("pretrain", 0)["hang"])
            and found["operation"] == "all_reduce"
            and found
        )
    )
    assert (hang["kind"], hang["ranks"], hang["where"], hang["instead"]) == (
        "missing",
        [1],
        skipper,
        "default_pg",
    )
    # That group has one in every 16 steps.
    collective = f"collective {daemons[0].workload('pretrain', 0)['steps'] // 16 + 1} of group 1"
    sentence = f"Rank 1 at {skipper} has not joined {collective}, for which rank 0 waits in all_reduce."
    await_views(sentence)
    job.wait_for(lambda: sentence in " ".join(node.command("summary").stdout.split()), "the summary")

    def describes_the_hang():
        text = prometheus.alert("StepwatchWorkloadStalled").get("description", "")
        parts = f"has not joined {collective}, and is at {skipper}", "2 wait(s) in all_reduce", waiting
        return all(part in text for part in parts) and text.count("has not joined") == 1

    job.wait_for(describes_the_hang, "the stall's alert")
    assert daemons[1].workload("pretrain")["hang"]["elsewhere"] == 2

    frozen = psutil.Process(daemons[0].workload("pretrain", 1)["pid"])
    assert frozen in psutil.Process(job.pid).children()
    frozen.send_signal(signal.SIGSTOP)
    ((labels, _),) = prometheus.wait_for("stepwatch_workload_answering == 0")
    assert labels["rank"] == "1"
    assert "Evaluating rule failed" not in prometheus.process.output
    assert "Expanding alert template failed" not in prometheus.process.output
