"""Which run a process is given, on a clock that the test turns."""

import itertools

import pytest

from stepwatch.daemon.host.tenants import Peer, Tenant
from stepwatch.daemon.limits import Refused
from stepwatch.daemon.messages import Exit, Hello, Report
from stepwatch.daemon.settings import load
from stepwatch.daemon.workloads import registry
from stepwatch.daemon.workloads.ending import end_of
from stepwatch.records.devices import Allocation
from stepwatch.records.runs import RunError

SETTINGS = load({}, {})
NO_SUCH_PID = 2**22 + 1
_processes = itertools.count(1)


class Node:
    def __init__(self):
        self.now = 1e9
        self.workloads = registry.Workloads(pids_match_drivers=False, unix_time=lambda: self.now)

    def start(self, *, agent=True, pid=None, **fields):
        self.now += 10
        hello = Hello(1, "train", **{"process": f"{next(_processes):x}", "command": "c0"} | fields)
        return self.workloads.admit(hello, Peer(Tenant(0), pid), print if agent else None, self.now, SETTINGS)

    def rank(self, rank, run="aa", **fields):
        return self.start(rank=rank, world_size=2, run=run, **fields)

    def end(self, *workloads, status=1):
        self.now += 10
        for workload in workloads:
            workload.reported(
                Report(exit=Exit(status, "ValueError" if status > 0 else None)), self.now, SETTINGS
            )
            workload.end(self.now)


def runs(*workloads):
    """Each as the number of its run, in the order in which they first come."""
    ids = [workload.member.run for workload in workloads]
    return [list(dict.fromkeys(ids)).index(each) for each in ids]


def test_namesakes_keep_apart_whatever_the_order_of_their_ranks():
    node = Node()
    ranks = node.rank(0), node.rank(1, "bb"), node.rank(0, "bb"), node.rank(1), node.start(), node.start()
    twins = node.rank(0), node.rank(1)  # in all that their launcher tells
    assert runs(*ranks, *twins) == [0, 1, 1, 0, 2, 3, 4, 4]
    assert len({each.member.job_id for each in (*ranks, *twins)}) == 5
    with pytest.raises(Refused, match=rf"choose from: .*{twins[0].member.run} \(train\)"):
        node.workloads.choose(Tenant(0), "train", None)
    assert node.workloads.choose(Tenant(0), twins[0].member.run, 1) is twins[1]


def test_a_restarted_rank_takes_over_its_series():
    node = Node()
    first, other = node.rank(0), node.rank(1)
    node.end(first)
    again = node.rank(0)
    assert (runs(other, again), node.workloads.workloads) == ([0, 0], [other, again])


def test_the_same_launch_again_is_a_new_run_and_a_fresh_node_agrees_on_its_id():
    whole = Node()
    whole.end(*(first := (whole.rank(0), whole.rank(1))), status=0)
    assert runs(*first, whole.rank(0), whole.rank(1)) == [0, 0, 1, 1]

    node = Node()
    node.end(first := node.rank(0))
    again, elsewhere = node.rank(0), Node().rank(1)
    assert (again.member.run, again.member.job_id) == (elsewhere.member.run, elsewhere.member.job_id)
    assert again.member.token != first.member.token and node.workloads.workloads == [again]
    assert (again.member.attempt, again.member.previous_error) == (2, RunError("ValueError"))


@pytest.mark.parametrize(
    ("status", "pause", "command", "attempt"),
    [(1, 0, "c0", 2), (-9, 0, "c0", 2), (0, 0, "c0", 1), (1, 0, "c1", 1), (1, 86400, "c0", 1)],
)
def test_in_a_shell_the_same_command_after_a_failure_is_the_next_attempt(status, pause, command, attempt):
    node = Node()
    node.end(first := node.start(), status=status)
    node.now += pause
    second, third = node.start(command=command), node.start(command=command)
    assert (second.member.attempt, second.member.job_id == first.member.job_id) == (attempt, attempt > 1)
    assert third.member.attempt == 1 and runs(first, second, third) == [0, 1, 2]


def test_a_process_keeps_its_run_when_its_agent_wakes_and_has_no_second_life_after_it():
    node = Node()
    outside = node.start(agent=False, pid=NO_SUCH_PID, process="a1")
    agent = node.start(pid=NO_SUCH_PID, age=10)
    assert (runs(outside, agent), node.workloads.workloads) == ([0, 0], [agent])
    node.end(agent, status=0)
    with pytest.raises(Refused):
        node.start(agent=False, pid=NO_SUCH_PID, process="a1", age=30)
    assert runs(agent, node.start(pid=NO_SUCH_PID)) == [0, 1]  # another process, with the same id


@pytest.mark.parametrize(
    "said", [Exit(0), Exit(1, "ValueError"), Exit(1, "KeyboardInterrupt"), Exit(143), Exit()]
)
def test_a_process_that_is_slow_to_go_after_its_last_words_keeps_its_ending(said):
    node = Node()
    agent = node.start(pid=NO_SUCH_PID)
    agent.reported(Report(exit=said), node.now, SETTINGS)
    agent.end(node.now, hung_up=True)
    with pytest.raises(Refused):
        node.start(agent=False, pid=NO_SUCH_PID, age=10)


def test_a_process_that_outlives_its_agent_goes_on_from_outside():
    node = Node()
    agent = node.start(pid=NO_SUCH_PID)
    agent.end(node.now, hung_up=True)
    outside = node.start(agent=False, pid=NO_SUCH_PID, age=10)
    assert (runs(agent, outside), outside.member.ending) == ([0, 0], "running")


def test_a_process_that_joins_a_group_moves_to_its_run():
    node = Node()
    alone, other = node.start(process="a1"), node.rank(1)
    joined = node.rank(0, process="a1")
    assert runs(alone, other, joined) == [0, 1, 1] and node.workloads.workloads == [other, joined]
    assert joined.member.process == alone.member.process


def test_with_the_hosts_network_the_daemon_names_a_job_by_its_pod(monkeypatch):
    pod = Allocation(owner="team", k8s_namespace="team", k8s_pod="exp-101-x7k2p")
    monkeypatch.setattr(registry, "allocation_of", lambda *_: pod)
    workload = Node().start(needs_pod=True)
    assert (workload.name, workload.scheduler["k8s_pod"]) == ("exp-101", "exp-101-x7k2p")


def test_a_death_in_a_window_suspends_its_scripts_later_runs_and_no_namesake():
    node = Node()
    dying, beside = node.start(program="aa"), node.start(program="aa")
    dying.windows.opening()
    dying.windows.hung_up(dying.report, node.now)
    node.now = 1e10
    workloads = beside, node.start(program="bb"), node.start(program="aa", command="c1")
    for workload in workloads:
        workload.steer(node.now, SETTINGS)
    assert [workload.windows.off for workload in workloads] == [None, None, "died_in_window"]


def test_a_worker_of_a_pool_is_killed_however_its_work_went():
    node = Node()
    workers = node.start(pooled=True), node.start()
    for worker in workers:
        worker.end(node.now, hung_up=True)
    assert [worker.member.ending for worker in workers] == ["unknown", "killed"]


STALL = RunError("Hung", "train.py:7")


@pytest.mark.parametrize(
    ("said", "status", "stall", "vanished", "end"),
    [
        (None, -11, None, True, ("failed", RunError("SIGSEGV"))),
        (None, -6, STALL, True, ("failed", RunError("SIGABRT", "train.py:7"))),
        (None, None, None, True, ("killed", None)),
        (None, None, None, False, ("unknown", None)),
        (Exit(143), None, STALL, False, ("killed", STALL)),
        (Exit(1, "KeyboardInterrupt"), None, None, False, ("killed", None)),
    ],
)
def test_endings(said, status, stall, vanished, end):
    assert end_of(said, status, stall, vanished=vanished)[:2] == end
