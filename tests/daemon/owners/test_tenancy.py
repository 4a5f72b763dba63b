"""The real daemon as a pod runs it, among processes in real cgroups that all run as root."""

import json

import pytest

from stepwatch.daemon.owners.attribution import in_host_pid_namespace
from tests.support.hardware.nvml_double import GIB, NvmlDouble, h100
from tests.support.node_parts import AGENT
from tests.support.servers.kubelet import Kubelet, Pod

DAEMON = Pod("monitoring", "stepwatch")


class SharedCard:
    """Two pods that take turns on one GPU, beside a busy GPU with no agent."""

    def __init__(self, node, cgroups):
        self.node, self.cgroups = node, cgroups
        self.double = NvmlDouble(node.folder, [h100(utilization=0.8, processes=[]), h100()])
        self.uuid = self.double.uuid(0)
        self.pods = [Pod("vision", "a", (f"{self.uuid}::0",)), Pod("speech", "b", (f"{self.uuid}::1",))]
        for pod in (*self.pods, DAEMON):
            pod.link_log(node.container_log_dir)

    def start(self, *unshare):
        wrapper = [*self.cgroups.enter(DAEMON.cgroup), "unshare", *unshare]
        daemon = self.node.serve(env=self.double.env, wrapper=wrapper)
        a, b = (
            self.node.start([*self.cgroups.enter(p.cgroup), *AGENT, p.name, self.uuid]) for p in self.pods
        )
        self.double.set(0, processes=[(a.pid, GIB, 0.6), (b.pid, 2 * GIB, 0.2)])
        daemon.wait_for(lambda: len(daemon.samples("stepwatch_workload_info", uuid=self.uuid)) == 2)
        daemon.wait_for(lambda: daemon.value("stepwatch_device_processes", uuid=self.uuid) == 2)
        daemon.wait_for(lambda: daemon.value("stepwatch_device_shared", uuid=self.uuid) == 1)
        return daemon

    def view(self, cgroup):
        """The workloads that a process there sees, and whether it may pause the daemon."""
        return json.loads(self.node.start([*self.cgroups.enter(cgroup), *AGENT]).finish())


@pytest.fixture
def card(node, cgroups):
    if not in_host_pid_namespace():
        pytest.skip("the tests run outside the host's PID namespace")
    card = SharedCard(node, cgroups)
    with Kubelet(node.kubelet_socket, card.pods):
        yield card


def by(label, samples):
    return {sample.labels[label]: sample.value for sample in samples}


def test_with_host_pids_each_pod_has_its_own_share_and_sees_only_itself(card):
    daemon = card.start("--cgroup")

    def shares():
        return by("owner", daemon.samples("stepwatch_device_owner_utilization_ratio", uuid=card.uuid))

    daemon.wait_for(lambda: shares() == {"vision": 0.6, "speech": 0.2}, "each pod's own utilisation")
    assert daemon.value("stepwatch_device_utilization_ratio", uuid=card.uuid) == 0.8
    own = daemon.samples("stepwatch_workload_device_utilization_ratio")
    assert by("owner", own) == {"vision": 0.6, "speech": 0.2}
    on_device = {w["name"]: w["owner"] for w in daemon.status()["workloads"]}
    assert on_device == {"a": "vision", "b": "speech"}
    assert daemon.value("stepwatch_agent_coverage_ratio") == 0.5

    assert [card.view(pod.cgroup) for pod in card.pods] == [[["a"], False], [["b"], False]]
    assert card.view(f"system.slice/docker-{'d' * 64}.scope") == [[], False]
    assert card.view(DAEMON.cgroup) == card.view("system.slice/sshd.service") == [["a", "b"], True]


def test_without_host_pids_pods_see_nothing_and_the_device_keeps_its_owners(card):
    daemon = card.start("--cgroup", "--pid", "--fork", "--mount-proc")

    assert by("owner", daemon.samples("stepwatch_device_owner_info", uuid=card.uuid)) == {
        "vision": 1,
        "speech": 1,
    }
    assert not daemon.samples("stepwatch_device_owner_processes", uuid=card.uuid)
    assert daemon.value("stepwatch_device_unattributed_processes", uuid=card.uuid) == 2
    assert len(daemon.samples("stepwatch_workload_info", owner="unknown")) == 2
    assert [card.view(pod.cgroup) for pod in card.pods] == [[[], False], [[], False]]
