"""dcgm-exporter's metrics, as its dashboards ask for them."""

import signal

from prometheus_client.parser import text_string_to_metric_families

from stepwatch.records.snapshot import Health, Snapshot
from tests.support.hardware.nvml_double import GIB, MIB, NvmlDouble, h100, h100_with_mig, mig_instance
from tests.support.node_parts import gpu
from tests.support.servers.kubelet import Kubelet, Pod
from tests.support.servers.prometheus import Prometheus, render
from tests.support.tools import corpus

FILTER = '{instance=~"127.0.0.1:.*", gpu=~"0|1"}'
# The queries of Grafana's dashboard 12239, with their values by gpu.
DASHBOARD = {
    f"DCGM_FI_DEV_GPU_TEMP{FILTER}": {"0": 60, "1": 40},
    f"avg(DCGM_FI_DEV_GPU_TEMP{FILTER})": {None: 50},
    f"DCGM_FI_DEV_POWER_USAGE{FILTER}": {"0": 500, "1": 72.5},
    f"sum(DCGM_FI_DEV_POWER_USAGE{FILTER})": {None: 572.5},
    f"DCGM_FI_DEV_SM_CLOCK{FILTER} * 1000000": {"0": 1800e6, "1": 345e6},
    f"DCGM_FI_DEV_GPU_UTIL{FILTER}": {"0": 90, "1": 7},
    f"DCGM_FI_DEV_FB_USED{FILTER}": {"0": 20480, "1": 1024},
    f"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{FILTER}": {"0": 0.5},  # the second card is older than Hopper
}
DEFAULTS = {
    "DEV_SM_CLOCK": 1800,
    "DEV_MEM_CLOCK": 2619,
    "DEV_GPU_TEMP": 60,
    "DEV_MEMORY_TEMP": 55,
    "DEV_POWER_USAGE": 500,
    "DEV_TOTAL_ENERGY_CONSUMPTION": 1e9,
    "DEV_GPU_UTIL": 90,
    "DEV_MEM_COPY_UTIL": 35,
    "DEV_ENC_UTIL": 2,
    "DEV_DEC_UTIL": 7,
    "DEV_FB_FREE": 60 * 1024 - 512,
    "DEV_FB_USED": 20 * 1024,
    "DEV_FB_RESERVED": 512,
    "DEV_XID_ERRORS": 0,
    "DEV_PCIE_REPLAY_COUNTER": 3,
    "DEV_NVLINK_BANDWIDTH_TOTAL": 7168,
    "DEV_CORRECTABLE_REMAPPED_ROWS": 1,
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": 0,
    "DEV_ROW_REMAP_FAILURE": 0,
    "DEV_VGPU_LICENSE_STATUS": 0,
    "PROF_GR_ENGINE_ACTIVE": 0.9,
    "PROF_PIPE_TENSOR_ACTIVE": 0.5,
    "PROF_DRAM_ACTIVE": 0.3,
    "PROF_PCIE_TX_BYTES": 100 * MIB,
    "PROF_PCIE_RX_BYTES": 200 * MIB,
}


def samples_in(text):
    """The parser would add _total to a counter's name, which Prometheus does not."""
    untyped = "".join(line for line in text.splitlines(True) if line.startswith("DCGM_"))
    return [sample for family in text_string_to_metric_families(untyped) for sample in family.samples]


def test_the_dashboards_queries_on_a_real_prometheus(node):
    quiet = {"temperature_celsius": 40, "power_watts": 72.5, "sm_clock_hertz": 345e6, "utilization": 0.07}
    double = NvmlDouble(node.folder, [h100(), h100(**quiet, memory_used_bytes=GIB, gpm=False)])
    shares = [Pod("speech", name, (f"{double.uuid(1)}::{n}",)) for n, name in enumerate("ab")]
    with Kubelet(node.kubelet_socket, [Pod("vision", "train-0", (double.uuid(0),)), *shares]):
        daemon = node.serve("--dcgm-metrics", env=double.env)
        daemon.wait_for(lambda: daemon.samples("DCGM_FI_DEV_GPU_TEMP", pod="train-0"))
        prometheus = Prometheus(node, [daemon], labels={"pod": "stepwatch-x", "namespace": "monitoring"})
        prometheus.wait_for("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE")

        for query, expected in DASHBOARD.items():
            found = [(labels.get("gpu"), value) for labels, value in prometheus.query(query)]
            assert sorted(found) == list(expected.items()), query
        assert prometheus.api("label/gpu/values", **{"match[]": "DCGM_FI_DEV_GPU_TEMP"}) == ["0", "1"]
        assert prometheus.query('DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{exported_pod="train-0", gpu="0"}')
        # Stepwatch's own labels do not clash with the target's.
        assert prometheus.query('stepwatch_device_allocation_info{k8s_pod="train-0", pod="stepwatch-x"}')
        assert not prometheus.query('{__name__=~"stepwatch_.+", exported_pod!=""}')


def test_every_default_metric_with_its_labels_once_it_is_turned_on(node):
    double = NvmlDouble(node.folder, [h100(minor=1), h100_with_mig([mig_instance()] * 2, minor=0)])
    config = node.script("", "stepwatch.toml")
    node.slurm_mapping_dir.mkdir()
    (node.slurm_mapping_dir / "1.4").write_text("41\n42\n")
    daemon = node.serve(env=double.env | {"NODE_NAME": "gpu07"}, config=config)
    assert "DCGM" not in daemon.scrape()

    config.write_text('dcgm_metrics = true\ndcgm_hostname_label = "hostname"')
    daemon.popen.send_signal(signal.SIGHUP)
    daemon.wait_for(lambda: daemon.samples("DCGM_FI_PROF_DRAM_ACTIVE", gpu="0"))
    card = [sample for sample in samples_in(daemon.scrape()) if sample.labels["gpu"] == "0"]
    assert {sample.name.removeprefix("DCGM_FI_"): sample.value for sample in card} == DEFAULTS
    assert card[0].labels == {
        "gpu": "0",
        "UUID": double.uuid(0),
        "pci_bus_id": "00000000:01:00.0",
        "device": "nvidia0",
        "modelName": "NVIDIA H100 80GB HBM3",
        "DCGM_FI_DRIVER_VERSION": "580.65.06",
        "hostname": "gpu07",
    }

    instances = daemon.samples("DCGM_FI_DEV_FB_USED", UUID=double.uuid(1))
    rows = [(s.labels["GPU_I_PROFILE"], s.labels["GPU_I_ID"], s.labels.get("hpc_job")) for s in instances]
    assert rows == [("2g.20gb", "3", None), ("2g.20gb", "4", "41"), ("2g.20gb", "4", "42")]
    assert daemon.value("DCGM_FI_DEV_POWER_USAGE", GPU_I_ID="3") == 500
    assert not daemon.samples("DCGM_FI_DEV_GPU_UTIL", gpu="1")

    double.xid(0, 79, 48)
    daemon.wait_for(lambda: daemon.value("DCGM_FI_DEV_XID_ERRORS", gpu="0", err_code="48") == 48)


def test_a_real_scrape_of_a_t4_is_reproduced(monkeypatch):
    real = {sample.name: sample for sample in samples_in(corpus("dcgm/t4_idle.prom").read_text())}
    labels = real["DCGM_FI_DEV_SM_CLOCK"].labels
    monkeypatch.setenv("NODE_NAME", labels["Hostname"])
    readings = {"sm_clock_hertz": 300e6, "memory_clock_hertz": 405e6, "temperature_celsius": 25}
    readings |= {"power_watts": 8.969, "energy_joules": 128996.013, "pcie_replays": 0, "utilization": 0.0}
    t4 = gpu(uuid=labels["UUID"], model="Tesla T4", driver_version="460.106.00", **readings)
    health = Health(version="0", started_at=0, overhead_budget=0.001)
    snapshot = Snapshot(taken_at=0, health=health, devices=(t4,), dcgm_hostname_label="Hostname")

    ours = samples_in(render(snapshot).decode())
    assert len(ours) == len(readings)
    for sample in ours:
        assert sample.value == real[sample.name].value
        assert sample.labels.items() - real[sample.name].labels.items() == {("pci_bus_id", "")}
