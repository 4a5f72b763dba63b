"""From cgroups, grants and the driver's processes to owners."""

import time

import pytest

from stepwatch.daemon import settings
from stepwatch.daemon.host.tenants import Tenant, identify
from stepwatch.daemon.owners.assignments import Assignment, pod_allocation
from stepwatch.daemon.owners.attribution import Owners, agent_coverage
from stepwatch.daemon.owners.device_ids import DeviceId, from_kubernetes, from_mapping_file
from stepwatch.records.devices import Allocation, DeviceProcess
from tests.support.hardware.fake_proc import FakeProc
from tests.support.node_parts import gpu
from tests.support.servers.kubelet import Pod

POD = Pod("vision", "train-0")
ID, UID = POD.container_id, POD.uid
USER = 54321  # has no name
SHELL = f"/user.slice/user-{USER}.slice/session-3.scope"
OWN_UNITS = f"/user.slice/user-{USER}.slice/user@{USER}.service"
IN_POD = pod_allocation("vision", "train-0", "main")
CARD = DeviceId("uuid", "GPU-a")


def of_user(**labels):
    return Allocation(owner=str(USER), user=str(USER), **labels)


class Machine:
    def __init__(self, folder, **namespaces):
        self.proc = FakeProc(folder, **namespaces)
        self.logs = folder / "logs"
        self._settings = settings.load({"container_log_dir": str(self.logs)}, {})
        self._owners = Owners(self.proc.path)

    def see(self, *devices, grants=(), agents=None):
        marked, holders = self._owners.attribute(devices, grants, agents or {}, self._settings)
        self.device = marked[0] if marked else None
        return holders


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


LAYOUTS = {
    f"/kubepods/burstable/pod{UID}/{ID}": IN_POD,
    f"/kubepods/pod{UID}/{ID}": IN_POD,
    f"/{POD.cgroup}": IN_POD,
    f"/{POD.cgroup.replace('cri-containerd', 'crio')}/container": IN_POD,
    f"/{POD.cgroup.replace('cri-containerd', 'docker')}": IN_POD,
    f"/../../{POD.cgroup.split('/', 2)[2]}": IN_POD,
    f"/../cri-containerd-{ID}.scope": IN_POD,
    f"12:rdma:/\n4:memory:/kubepods/besteffort/pod{UID}/{ID}\n0::/\n": IN_POD,
    f"/docker/{'d' * 64}": of_user(docker_container="d" * 12),
    f"/system.slice/docker-{'d' * 64}.scope": of_user(docker_container="d" * 12),
    f"/machine.slice/libpod-{'d' * 64}.scope/container": of_user(docker_container="d" * 12),
    f"3:cpuset:/slurm/uid_{USER}/job_41/step_0\n1:name=systemd:/system.slice/slurmd.service\n": of_user(
        slurm_job="41"
    ),
    f"3:cpuset:/slurm_gpu07/uid_{USER}/job_41/step_batch/task_0\n": of_user(slurm_job="41"),
    "/system.slice/slurmstepd.scope/job_41/step_0/user/task_0": of_user(slurm_job="41"),
    "/system.slice/gpu07_slurmstepd.scope/job_41/step_0/user/task_0": of_user(slurm_job="41"),
    "/../../slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0": of_user(slurm_job="s5K1KKYAYG5D00"),
    SHELL: of_user(),
    "/system.slice/jupyter.service": of_user(),
    "/": of_user(),
    # Users name these cgroups themselves.
    f"{OWN_UNITS}/{POD.cgroup}": of_user(docker_container=ID[:12]),
    f"{OWN_UNITS}/slurmstepd.scope/job_41": of_user(),
    f"/docker/{'d' * 64}/{POD.cgroup}": of_user(docker_container="d" * 12),
}


@pytest.mark.parametrize(("cgroup", "expected"), LAYOUTS.items(), ids=range(len(LAYOUTS)))
def test_each_cgroup_layout_gives_its_job(machine, cgroup, expected):
    POD.link_log(machine.logs)
    machine.proc.add(7, cgroup, USER)
    (holder,) = machine.see(gpu(7))

    assert (holder.owner, holder.allocations, holder.processes) == (expected.owner, (expected,), 1)
    assert (machine.device.unattributed_processes, machine.device.shared) == (0, False)


def test_an_unknown_layout_keeps_its_user_and_is_counted(machine):
    machine.proc.add(7, "/system.slice/slurmstepd.scope/future-41/step_0", USER)

    assert machine.see(gpu(7))[0].allocations == (of_user(),)
    assert machine.device.unattributed_processes == 1


def test_a_rootless_container_belongs_to_its_user_whichever_uid_it_maps(machine):
    machine.proc.add(7, f"{OWN_UNITS}/user.slice/libpod-{'d' * 64}.scope", uid=100999)

    assert machine.see(gpu(7))[0].allocations == (of_user(docker_container="d" * 12),)


def test_a_pod_is_unknown_rather_than_root_until_its_link_appears(machine):
    long_named = Pod("vision", "x" * 200)
    machine.logs.mkdir()
    machine.proc.add(7, f"/{long_named.cgroup}")
    assert (machine.see(gpu(7))[0].owner, machine.device.unattributed_processes) == ("unknown", 1)

    long_named.link_log(machine.logs)
    for _ in range(4):  # an unknown process is looked up again in every fifth sweep
        machine.see(gpu(7))
    assert (machine.see(gpu(7))[0].owner, machine.device.unattributed_processes) == ("vision", 0)


def test_the_hosts_pids_are_not_looked_up_in_another_namespace(tmp_path):
    machine = Machine(tmp_path, host_pids=False)
    machine.proc.add(7, SHELL, USER)  # an unrelated process with the same number

    assert (machine.see(gpu(7))[0].owner, machine.device.unattributed_processes) == ("unknown", 1)
    assert machine.see(gpu(7), agents={"GPU-a": {"workload"}})[0].owner == "workload"
    (holder,) = machine.see(gpu(7), grants=[Assignment(CARD, IN_POD)], agents={"GPU-a": {"workload"}})
    assert (holder.allocations, holder.processes, machine.device.unattributed_processes) == ((IN_POD,), 1, 0)


def test_hidden_processes_on_a_shared_device_make_nobody_look_idle(tmp_path):
    machine = Machine(tmp_path, host_pids=False)
    grants = [Assignment(CARD, IN_POD), Assignment(CARD, pod_allocation("speech", "asr", "main"))]

    assert [holder.processes for holder in machine.see(gpu(7), grants=grants)] == [None, None]
    assert (machine.device.shared, machine.device.unattributed_processes) == (True, 1)
    assert [holder.processes for holder in machine.see(gpu(), grants=grants)] == [0, 0]


def test_a_device_that_is_down_keeps_its_owner_with_no_count(machine):
    (holder,) = machine.see(gpu(up=False, processes=None), grants=[Assignment(CARD, IN_POD)])

    assert (holder.owner, holder.processes, machine.device.unattributed_processes) == ("vision", None, None)


@pytest.mark.parametrize("job_cgroup", ["job_41", "s5K1KKYAYG5D00"])
def test_a_job_with_no_user_on_file_gets_it_from_a_process_and_keeps_it(machine, job_cgroup):
    job = Allocation(owner="unknown", slurm_job="41")
    grants = [Assignment(CARD, job), Assignment(DeviceId("uuid", "GPU-b"), job)]
    machine.proc.add(7, f"/system.slice/slurmstepd.scope/{job_cgroup}/step_0", USER)
    idle = gpu(), gpu(uuid="GPU-b")
    assert [holder.owner for holder in machine.see(*idle, grants=grants)] == ["unknown"] * 2

    for devices, counts in (((gpu(7), idle[1]), [1, 0]), (idle, [0, 0])):
        holders = machine.see(*devices, grants=grants)
        assert [holder.allocations for holder in holders] == [(of_user(slurm_job="41"),)] * 2
        assert [holder.processes for holder in holders] == counts


def test_a_process_outside_the_granted_job_is_not_charged_to_it(machine):
    machine.proc.add(7, "/system.slice/slurmstepd.scope/job_40/step_0", USER)
    machine.proc.add(8, "/system.slice/burn-in.service", uid=0)
    holders = machine.see(gpu(7, 8), grants=[Assignment(CARD, Allocation(owner="unknown", slurm_job="41"))])

    assert {holder.owner: holder.processes for holder in holders} == {"unknown": 0, str(USER): 1, "root": 1}
    assert machine.device.shared


def test_since_follows_the_oldest_process_and_starts_afresh_with_a_new_job(machine):
    for pid in (7, 8, 9):
        machine.proc.add(pid, SHELL, USER, age=7200)
    began = time.time()
    first = machine.see(gpu(7))[0].since
    assert first == pytest.approx(began - 7200, abs=300)

    assert machine.see(gpu(7, 8))[0].since == first
    machine.see()  # a pause
    assert machine.see(gpu(7, 8))[0].since == first
    assert machine.see(gpu(9))[0].since >= began - 1  # an old process that only now takes the device


def test_since_follows_the_grant_and_starts_afresh_with_its_successor(machine):
    assert machine.see(gpu(), grants=[Assignment(CARD, IN_POD, 1000.0, "a")])[0].since == 1000
    # A container that keeps crashing earns no new grace.
    assert machine.see(gpu(), grants=[Assignment(CARD, IN_POD, 2000.0, "a")])[0].since == 1000
    assert machine.see(gpu(), grants=[Assignment(CARD, IN_POD, 3000.0, "b")])[0].since == 3000


NODE = (
    gpu(uuid="GPU-a", index=0, minor=1),
    gpu(uuid="GPU-b", index=1, minor=0),
    gpu(uuid="MIG-c", index=1, minor=0, kind="mig", parent_uuid="GPU-b", gpu_instance_id=3, placement=4),
    gpu(uuid="GPU-lost", index=1, minor=0, up=False, processes=None),
)


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (from_kubernetes("nvidia.com/gpu", "GPU-a"), ["GPU-a"]),
        (from_kubernetes("nvidia.com/gpu.shared", "GPU-a::3"), ["GPU-a"]),
        (from_kubernetes("nvidia.com/mig-2g.20gb", "MIG-c"), ["MIG-c"]),
        (from_kubernetes("nvidia.com/mig-2g.20gb", "MIG-GPU-b/3/0"), ["MIG-c"]),
        (from_kubernetes("nvidia.com/gpu", "nvidia1"), ["GPU-a"]),
        (from_kubernetes("nvidia.com/gpu", "nvidia1/vgpu2"), ["GPU-a"]),
        (from_kubernetes("nvidia.com/gpu", "nvidia0/gi3/vgpu0"), ["MIG-c"]),
        (from_kubernetes("gpu.nvidia.com", "gpu-1"), ["GPU-a"]),
        (from_kubernetes("gpu.nvidia.com", "gpu-0-mig-2g47gb-14-4"), ["MIG-c"]),
        (from_kubernetes("gpu.nvidia.com", "gpu-0-mig-1g10gb-me-20-4"), ["MIG-c"]),
        (from_kubernetes("gpu.nvidia.com", "gpu-0-mig-2g47gb-14-3"), []),
        (from_kubernetes("nvidia.com/a100", "GPU-a"), ["GPU-a"]),
        (from_mapping_file("1", "index"), ["GPU-b"]),
        (from_mapping_file("1", "minor"), ["GPU-a"]),
        (from_mapping_file("1.3", "index"), ["MIG-c"]),
        (from_mapping_file("MIG-c", "index"), ["MIG-c"]),
        (from_mapping_file("5", "index"), []),
    ],
)
def test_each_form_of_id_finds_its_device(machine, caplog, device, expected):
    assert [holder.uuid for holder in machine.see(*NODE, grants=[Assignment(device, IN_POD)])] == expected
    assert ("no such device" in caplog.text) == (not expected)


@pytest.mark.parametrize(
    ("resource", "name"),
    [("nvidia.com/hostdev", "0000:3b:00.2"), ("nvidia.com/rdma_ib", "7"), ("gpu.nvidia.com", "gpu-vfio-0")],
)
def test_network_cards_and_cards_of_virtual_machines_are_no_devices(resource, name):
    assert from_kubernetes(resource, name) is None


@pytest.mark.parametrize("slurm_counts_by", ["index", "minor"])
def test_slurms_numbering_is_learnt_from_one_jobs_process_and_holds_for_all(machine, slurm_counts_by):
    minors = (3, 2, 1, 0, 7, 6, 5, 4)  # as a real host has them
    cards = [gpu(uuid=f"GPU-{index}", index=index, minor=minor) for index, minor in enumerate(minors)]
    grants = [Assignment(from_mapping_file(str(n), "auto"), of_user(slurm_job=f"4{n}")) for n in range(8)]
    right = {card.uuid: [f"4{getattr(card, slurm_counts_by)}"] for card in cards}
    machine.proc.add(7, f"/system.slice/slurmstepd.scope/job_{right['GPU-0'][0]}/step_0", USER)

    for first in (gpu(7, uuid="GPU-0", index=0, minor=3), cards[0]):
        holders = machine.see(first, *cards[1:], grants=grants)
        assert {each.uuid: [job.slurm_job for job in each.allocations] for each in holders} == right


def on_card(*figures, **changes):
    """Process 7 is the first pod's, and 8 the second's. "-" leaves one out."""
    listed = [
        DeviceProcess(pid, 1, figure) for pid, figure in zip((7, 8), figures, strict=True) if figure != "-"
    ]
    return gpu(processes=tuple(listed), **changes)


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (on_card(0.9, 0.0, utilization=0.9), [0.9, 0.0]),
        (on_card(None, "-", utilization=0.9), [0.9, 0.0]),
        (on_card(None, None, utilization=0.0), [0.0, 0.0]),
        (on_card(None, None, utilization=0.9), ["shared", "shared"]),
        (on_card(None, "-", utilization=None, unsupported=("utilization",)), ["no_activity", 0.0]),
        (gpu(up=False, processes=None, utilization=None), [None, None]),
    ],
)
def test_each_holder_of_a_shared_device_has_its_own_use_or_a_reason(machine, card, expected):
    pods = POD, Pod("speech", "asr")
    for pid, pod in zip((7, 8), pods, strict=True):
        pod.link_log(machine.logs)
        machine.proc.add(pid, f"/{pod.cgroup}")
    grants = [Assignment(CARD, pod_allocation(pod.namespace, pod.name, "main")) for pod in pods]

    assert [each.unmeasured or each.utilization for each in machine.see(card, grants=grants)] == expected


def test_one_owners_two_jobs_on_a_card_are_told_apart(machine):
    for pid, job in ((7, 41), (8, 42)):
        machine.proc.add(pid, f"/system.slice/slurmstepd.scope/job_{job}/step_0", USER)
    (holder,) = machine.see(on_card(0.8, 0.0, utilization=0.85))

    assert (holder.utilization, holder.utilizations) == (0.85, (0.8, 0.0))


def test_compute_instances_do_not_take_credit_for_each_others_work(machine):
    instance = {"kind": "mig", "parent_uuid": "GPU-a", "gpu_instance_id": 1, "utilization": 0.9}
    devices = on_card(None, "-", uuid="MIG-a", **instance), gpu(uuid="MIG-b", **instance)
    holders = machine.see(*devices, grants=[Assignment(DeviceId("uuid", "MIG-b"), IN_POD)])

    assert [each.unmeasured or each.utilization for each in holders] == ["shared", 0.0]


def test_coverage_counts_busy_accelerators_and_each_instance_once():
    devices = [
        gpu(uuid="with", utilization=0.9),
        gpu(uuid="without", utilization=0.9),
        gpu(uuid="idle", utilization=0.0),
        gpu(uuid="card", utilization=0.5),
        gpu(uuid="instance", utilization=0.5, kind="mig", parent_uuid="card"),
        gpu(uuid="cpu", utilization=1.0, kind="cpu"),
    ]

    assert agent_coverage(devices, {"with", "idle", "instance"}) == 2 / 3
    assert agent_coverage(devices[2:3], {"idle"}) is None


def test_tenants_as_a_daemon_in_a_cgroup_namespace_sees_them(tmp_path):
    proc = FakeProc(tmp_path, host_cgroups=False)
    proc.add(1, "/")
    proc.add(2, "/../../../../system.slice/sshd.service")
    proc.add(3, f"/../../{POD.cgroup.split('/', 2)[2]}")
    proc.add(4, "/../../../../lxc.payload.guest", inner_pid=1)
    proc.add(5, f"/../../../..{OWN_UNITS}/docker-{ID}.scope")
    own, host, *others = (identify(0, pid, proc.path).tenant for pid in (1, 2, 3, 4, 5, 0, 0, 99))

    assert host == Tenant(0)
    assert len({own, host, *others}) == 8
    assert len({tenant.quota_key for tenant in others[-3:]}) == 1
