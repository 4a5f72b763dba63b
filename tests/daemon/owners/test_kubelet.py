"""Owners from a real gRPC server that answers as the kubelet does."""

import os
import threading

import grpc
import pytest

from stepwatch.daemon import settings
from stepwatch.daemon.owners import kubelet as client
from stepwatch.daemon.owners import sources
from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.servers.kubelet import Kubelet, Pod


@pytest.fixture
def poll(node, monkeypatch):
    monkeypatch.setattr(client, "DEADLINE_SECONDS", 60)
    paths = {"kubelet_socket": str(node.kubelet_socket), "container_log_dir": str(node.container_log_dir)}
    polled = sources.AssignmentSources()

    def once():
        polled.poll(settings.load(paths, {}))
        return [grant.allocation.k8s_pod for grant in polled.assignments], [s.reason for s in polled.sources]

    return once


def test_an_allocated_but_empty_device_has_its_pod_until_the_pod_goes(node):
    double = NvmlDouble(node.folder, [h100(processes=[]), h100(processes=[])])
    pod = Pod("vision", "train-0", (double.uuid(1),))
    link = pod.link_log(node.container_log_dir)
    os.utime(link, (1000, 1000), follow_symlinks=False)
    daemon = node.serve(env=double.env)
    assert 'source="kubelet"' not in daemon.scrape()

    def since():
        return daemon.value("stepwatch_device_owner_since_timestamp_seconds", owner="vision")

    with Kubelet(node.kubelet_socket, [pod, Pod("net", "router", ("0",), "rdma/hca")]) as kubelet:
        (info,) = daemon.wait_for(lambda: daemon.samples("stepwatch_device_allocation_info"))
        assert {name: value for name, value in info.labels.items() if value} == {
            "uuid": double.uuid(1),
            "owner": "vision",
            "k8s_namespace": "vision",
            "k8s_pod": "train-0",
            "k8s_container": "main",
        }
        assert (daemon.value("stepwatch_device_owner_processes"), since()) == (0, 1000)

        Pod("vision", "train-0", pod.devices, generation=1).link_log(node.container_log_dir)
        daemon.wait_for(lambda: since() > 1000, "the successor of the same name")
        kubelet.pods = []
        daemon.wait_for(lambda: not daemon.samples("stepwatch_device_owner_info"))
    assert "no such device" not in daemon.output


def test_a_large_answer_with_plug_in_and_dra_devices(node, poll):
    pods = [Pod("n", f"{'p' * 200}-{n}", ("GPU-a",)) for n in range(1000)]
    with Kubelet(node.kubelet_socket, [*pods, Pod("n", "claimed", ("gpu-0",), "gpu.nvidia.com")]):
        assert poll() == ([*(pod.name for pod in pods), "claimed"], [""])


def test_owners_outlast_a_short_outage_and_not_a_long_one(node, poll, monkeypatch):
    monkeypatch.setattr(sources, "KEEP_SECONDS", 3600)
    with Kubelet(node.kubelet_socket, [Pod("n", "train", ("GPU-a",))]) as kubelet:
        assert poll() == (["train"], [""])
        for answer in (
            lambda context: context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rate limit"),
            lambda context: kubelet.pods[0].encode()[:-3],
            lambda context: b"\xff" * 40,
        ):
            kubelet.answer = answer
            assert poll() == (["train"], ["bad_answer"])
    node.kubelet_socket.touch()
    assert poll() == (["train"], ["no_answer"])

    monkeypatch.setattr(sources, "KEEP_SECONDS", 0)
    assert poll() == ([], ["no_answer"])


def test_a_kubelet_that_hangs_is_given_up_on(node, poll, monkeypatch):
    monkeypatch.setattr(client, "DEADLINE_SECONDS", 0.2)
    released = threading.Event()
    with Kubelet(node.kubelet_socket) as kubelet:
        kubelet.answer = lambda context: released.wait() and b""
        try:
            assert poll() == ([], ["no_answer"])
        finally:
            released.set()
