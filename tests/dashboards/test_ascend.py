"""The daemon over the DCMI double, under a real Prometheus with the generated rules and dashboards."""

import json
import subprocess
import time

import pytest
import yaml
from msgspec.structs import replace

from stepwatch.daemon.messages import Report
from stepwatch.daemon.owners.attribution import in_host_pid_namespace
from stepwatch.daemon.owners.holding import devices_listing
from stepwatch.daemon.workloads.device_match import ProfiledDevices, device_of
from stepwatch.dashboards.generate import generate
from stepwatch.dashboards.settings import Settings
from stepwatch.records.devices import Device, DeviceProcess
from stepwatch.records.job import JobFacts
from tests.agent.ascend.jobs import start_job
from tests.dashboards.queries import panel_queries, run
from tests.support.hardware.ascend_double import IDLE, AscendDouble, processes
from tests.support.servers.kubelet import Kubelet, Pod
from tests.support.servers.prometheus import Prometheus
from tests.support.tools import ROOT, require_tool
from tests.support.waiting import wait_for

FILES = generate(Settings(interval=0.5, idle_for=2, underused_for=4, startup_grace=1))
# DCMI has nothing for these, and Huawei publishes no data sheet.
NVIDIA_ONLY = {"Links", "Throttled devices", "XID events", "Estimated MFU", "Peak FLOP/s", "Peak bandwidth"}
IDLE_ALERT = 'ALERTS{alertname="StepwatchDevicesIdle", alertstate="firing", owner="%s"}'
ANY_UTILIZATION = '{__name__=~"stepwatch_.*utilization_ratio", __name__!~".*(memory|cpu).*"}'


def pod(namespace, physical_id):
    return Pod(namespace, "job-0", (f"Ascend910-{physical_id}",), "huawei.com/Ascend910")


def prometheus_for(node, daemon):
    return Prometheus(node, [daemon], rule_files=[str(node.script(FILES["rules.yml"], "rules.yml"))])


def test_the_node_dashboard_fills_and_an_idle_pod_alerts(node):
    double = AscendDouble(node.folder, chips=3)
    double.set(0, hbm_bandwidth=30, health=1, error0=0x8C084E00, error1=0x80E01801)
    double.set(0, **processes({1 << 23: 5 << 30}))
    double.set(1, **IDLE)
    double.set(2, health=2)
    with Kubelet(node.kubelet_socket, [pod("busy", 4), pod("forgot", 5)]):
        daemon = node.serve("--npu-exporter-metrics", env=double.env)
        prometheus = prometheus_for(node, daemon)
        prometheus.wait_for(IDLE_ALERT % "forgot")
        assert prometheus.query(IDLE_ALERT % "busy") == []
        unhealthy = prometheus.wait_for('ALERTS{alertname="StepwatchDeviceUnhealthy"}')
        assert [labels["uuid"] for labels, _ in unhealthy] == [double.uuid(2)]

        board = json.loads(FILES["dashboards/stepwatch-node.json"])
        variables = {"instance": daemon.url.removeprefix("http://"), "__rate_interval": "10s"}
        wanted = [
            (title, target)
            for title, target in panel_queries(board)
            if title not in NVIDIA_ONLY and "remapped_rows" not in target["expr"]
        ]

        def empty():
            now = time.time()
            return [
                t for t, query in wanted if not run(prometheus, query, variables, end=now, seconds=5, step=1)
            ]

        wait_for(lambda: not empty(), lambda: f"data in {empty()}")

    assert daemon.value("stepwatch_device_error_code_info", uuid=double.uuid(0), code="8C084E00") == 1
    labels = {"id": "4", "model_name": "910B3-Ascend-V1", "vdie_id": double.uuid(0).removeprefix("NPU-")}
    labels |= {
        "pcie_bus_info": "0000:C1:00.0",
        "namespace": "busy",
        "pod_name": "job-0",
        "container_name": "main",
    }
    expected = {
        "utilization": 61,
        "overall_utilization": 83,
        "vector_utilization": 35,
        "cube_utilization": 57,
        "hbm_used_memory": 3400,
        "hbm_total_memory": 65536,
        "hbm_bandwidth_utilization": 30,
        "used_memory": None,
        "process_info": 5120,
        "power": 312.5,
        "voltage": 0.86,
        "aicore_current_freq": 1800,
        "health_status": 0,
        "error_code": 0x80E01801,
        "error_code_1": 0x8C084E00,
        "error_code_2": None,
    }
    assert {name: daemon.value(f"npu_chip_info_{name}", **labels) for name in expected} == expected
    assert (daemon.value("npu_chip_info_health_status", id="5"), daemon.value("machine_npu_nums")) == (1, 3)


def test_a_window_leaves_a_gap_in_the_readings_and_raises_no_alert(node):
    double = AscendDouble(node.folder, chips=2)
    daemon = node.serve(env=double.env, window_interval="2s", overhead_budget=1e-6)  # one window
    prometheus = prometheus_for(node, daemon)
    prometheus.wait_for("device:stepwatch_busy:ratio")
    # The job is on both chips, but only the first counts as its own. The second would look idle.
    (node.folder / "hold").touch()
    job = start_job(node, daemon, double, [0, 1])

    job.wait_for(lambda: double.lines("profiling"), "a window")
    prometheus.wait_for("absent(stepwatch_device_utilization_ratio) and on () stepwatch_device_up")
    since = time.time()
    prometheus.wait_for("absent_over_time(stepwatch_device_utilization_ratio[4s]) and on () up")
    assert len(prometheus.query("stepwatch_device_power_watts")) == 2
    assert prometheus.query(ANY_UTILIZATION) == []
    (node.folder / "hold").unlink()
    prometheus.wait_for("stepwatch_device_owner_utilization_ratio")

    span = f"{int(1000 * (time.time() - since))}ms"
    assert prometheus.query(f"min_over_time(stepwatch_device_utilization_ratio[{span}]) < 0.83") == []
    assert prometheus.query('last_over_time(ALERTS{alertname="StepwatchDevicesIdle"}[1h])') == []
    if in_host_pid_namespace():
        assert daemon.workload()["device_uuid"] == double.uuid(0)

    # The same zeros, from a profiler that no agent announces.
    (double.folder / "profiling").touch()
    prometheus.wait_for('ALERTS{alertname="StepwatchDevicesIdle", alertstate="firing"}')


class Process:
    """What `ProfiledDevices` reads of a training process."""

    def __init__(self, pid):
        self.peer, self.pid, self.ended_at = self, pid, None
        self.windows, self.is_announced = self, False
        self.report = Report(facts=JobFacts(device="npu"))


def npu(index, **memory_by_pid):
    held = tuple(DeviceProcess(int(pid[1:]), size) for pid, size in memory_by_pid.items())
    return Device(f"NPU-{index}", "npu", "huawei", "910B3", index, utilization=0.0, processes=held)


@pytest.mark.parametrize(("pids_match", "hidden"), [(True, [0]), (False, [0, 1])])
def test_only_sweeps_that_a_window_may_have_touched_are_hidden(pids_match, hidden):
    profiled, job, devices = (
        ProfiledDevices(pids_match_drivers=pids_match),
        Process(7),
        [npu(0, p7=1), npu(1, p8=1)],
    )
    clock = iter(range(100, 1000, 2))

    def sweep(**changes):
        job.report = replace(job.report, **changes)
        return [each.index for each in profiled.hide(devices, [job], next(clock)) if each.utilization is None]

    assert [sweep(), sweep(window_open=True), sweep()] == [[], hidden, hidden]
    assert [sweep(window_open=False, window_seconds=1), sweep(), sweep()] == [hidden, hidden, []]
    # A window that opens and closes between two sweeps.
    assert [sweep(window_seconds=2), sweep(), sweep()] == [hidden, hidden, []]
    job.is_announced = True
    assert sweep() == hidden
    job.is_announced = False
    assert [sweep(), sweep(), sweep(obstacle="user_profiler")] == [hidden, [], hidden]
    job.ended_at = 1.0
    assert [sweep(window_open=True), sweep()] == [hidden, []]


def test_a_job_is_on_the_chip_where_it_holds_most_memory():
    devices, report = [npu(0, p7=1, p8=9), npu(1, p7=9)], Process(7).report
    assert [device_of(report, devices_listing(pid, devices), devices) for pid in (7, 8, 9, None)] == [
        devices[1],
        devices[0],
        None,
        None,
    ]
    assert device_of(report, None, devices[:1]) == devices[0]


def test_the_chart_mounts_the_driver_where_the_daemon_looks():
    command = [require_tool("helm"), "template", ROOT / "helm/stepwatch", "-s", "templates/daemonset.yaml"]
    command += ["--set=ascend.enabled=true,ascend.driverPath=/opt/driver,settings.npu_exporter_metrics=true"]
    spec = yaml.safe_load(subprocess.run(command, capture_output=True, check=True).stdout)["spec"][
        "template"
    ]["spec"]
    (daemon,), (installer,) = spec["containers"], spec["initContainers"]

    hosts = {volume["name"]: volume.get("hostPath", {}).get("path") for volume in spec["volumes"]}
    mounts = {
        each["mountPath"]: hosts[each["name"]] for each in daemon["volumeMounts"] if each.get("readOnly")
    }
    variables = {each["name"]: each.get("value") for each in daemon["env"]}
    assert mounts["/usr/local/Ascend/driver"] == "/opt/driver"
    assert all(folder.startswith(tuple(mounts)) for folder in variables["LD_LIBRARY_PATH"].split(":"))
    # Kubernetes refuses a privileged container that forbids escalation.
    assert daemon["securityContext"]["privileged"] and daemon["securityContext"]["allowPrivilegeEscalation"]
    assert "privileged" not in installer["securityContext"]
