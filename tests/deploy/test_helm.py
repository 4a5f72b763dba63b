"""The chart, installed by the real Helm into a real API server."""

import base64
import copy
import json
import subprocess

import pytest
import yaml

from stepwatch import __version__
from stepwatch.daemon import settings
from tests.deploy.operator_crds import CRDS
from tests.deploy.pod_runner import PodRunner
from tests.support.cgroups import require_namespaces
from tests.support.kubelet import Kubelet, Pod
from tests.support.kubernetes import Cluster
from tests.support.nvml_double import NvmlDouble, h100
from tests.support.processes import new_node
from tests.support.tools import ROOT, require_tool

pytestmark = pytest.mark.timeout(400)

CHART = ROOT / "helm/stepwatch"
JOB = yaml.safe_load((ROOT / "examples/kubernetes/training-job.yaml").read_text())
JOB_POD = JOB["spec"]["template"]["spec"]
KINDS = "daemonsets,services,secrets,configmaps,networkpolicies"
FULL = {
    "image": {"repository": "registry.example/stepwatch", "tag": "1", "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "pull"}],
    "settings": {
        "dcgm_metrics": True,
        "trace_quota": 5_000_000_000,
        "overhead_budget": 0.00001,
        "outside_sampling": "all",
    },
    "port": 9400,
    "runtimeClassName": "nvidia",
    "mig": True,
    "hostPID": False,
    "hostPaths": {"containerLogs": ""},
    "nodeSelector": {"nvidia.com/gpu.present": "true"},
    "affinity": {"nodeAffinity": {}},
    "tolerations": [{"operator": "Exists"}],
    "priorityClassName": "system-node-critical",
    "podLabels": {"team": "platform"},
    "podAnnotations": {"note": "a: b"},
    "extraEnv": [{"name": "LD_LIBRARY_PATH", "value": "/driver"}],
    "extraVolumes": [{"name": "driver", "hostPath": {"path": "/opt/driver"}}],
    "extraVolumeMounts": [{"name": "driver", "mountPath": "/driver", "readOnly": True}],
    "token": {"value": "chosen-by-the-operator"},
    "serviceMonitor": {
        "enabled": True,
        "labels": {"release": "prom"},
        "interval": "30s",
        "honorLabels": True,
    },
    "prometheusRule": {"labels": {"release": "prom"}},
    "dashboards": {"annotations": {"grafana_folder": "GPUs"}, "files": {"extra": "{}"}},
    "networkPolicy": {"enabled": True},
    "injection": {"enabled": True},
}


def install(cluster, release, namespace, values=None):
    arguments = ["upgrade", "--install", release, CHART, f"--namespace={namespace}", "--create-namespace"]
    result = cluster.helm(*arguments, values=values)
    assert result.returncode == 0, result.stderr
    return cluster.objects(namespace, KINDS)


def pod_of(daemon_set):
    return daemon_set["spec"]["template"]["spec"]


def variables(container):
    return {each["name"]: each.get("value") for each in container.get("env", ())}


@pytest.fixture(scope="module")
def cluster():
    """With the default values installed before the operator's kinds exist, and the full ones after."""
    with new_node() as node:
        cluster = Cluster(node)
        cluster.plain = install(cluster, "stepwatch", "plain")
        for crd in CRDS:
            cluster.create(crd)
        cluster.kubectl("wait", "--for=condition=established", "crd", "--all", "--timeout=120s")
        cluster.server.wait_for(
            lambda: cluster.try_kubectl("api-resources").stdout.count("monitoring.coreos.com") == len(CRDS)
        )
        cluster.full = install(cluster, "gpu", "full", FULL)
        yield cluster


def test_the_default_pod_claims_no_gpu_and_has_no_privilege(cluster):
    daemon_set, service = cluster.plain["DaemonSet", "stepwatch"], cluster.plain["Service", "stepwatch"]
    pod = pod_of(daemon_set)
    (daemon,) = pod["containers"]

    assert service["spec"]["selector"].items() <= daemon_set["spec"]["template"]["metadata"]["labels"].items()
    assert (daemon["image"], pod["automountServiceAccountToken"]) == (f"stepwatch:{__version__}", False)
    assert daemon["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert daemon["resources"]["limits"].keys() == {"cpu", "memory"}
    limit = int(daemon["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
    assert limit - settings.load({}, variables(daemon)).analysis_memory >= 1 << 30
    assert not any(kind == "NetworkPolicy" for kind, _ in cluster.plain)


def test_full_values_reach_the_daemon_and_the_operator(cluster):
    (daemon,) = pod_of(cluster.full["DaemonSet", "gpu-stepwatch"])["containers"]
    loaded = settings.load({}, variables(daemon))
    assert (loaded.dcgm_metrics, loaded.trace_quota, loaded.overhead_budget) == (True, 5 * 10**9, 0.00001)
    assert (loaded.listen[1], loaded.container_log_dir) == (9400, None)
    assert daemon["securityContext"]["capabilities"] == {
        "add": ["SYS_PTRACE", "DAC_READ_SEARCH", "SYS_ADMIN"],
        "drop": ["ALL"],
    }
    assert (
        base64.b64decode(cluster.full["Secret", "gpu-stepwatch"]["data"]["token"])
        == b"chosen-by-the-operator"
    )
    assert cluster.full["NetworkPolicy", "gpu-stepwatch"]["spec"]["ingress"][0]["ports"][0]["port"] == 9400

    monitor = cluster.objects("full", "servicemonitors")["ServiceMonitor", "gpu-stepwatch"]
    service = cluster.full["Service", "gpu-stepwatch"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert monitor["metadata"]["labels"]["release"] == "prom"


def test_rules_and_dashboards_are_the_generators(cluster):
    folder = ROOT / "dashboards/generated"
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.*")}
    rule = cluster.objects("full", "prometheusrules")["PrometheusRule", "gpu-stepwatch"]
    assert rule["spec"] == yaml.safe_load(files.pop("rules.yml"))

    maps = [
        each for each in cluster.full.values() if "grafana_dashboard" in each["metadata"].get("labels", ())
    ]
    boards = {f"dashboards/{name}": text for each in maps for name, text in each["data"].items()}
    assert boards == files | {"dashboards/extra.json": "{}"}


def test_an_upgrade_keeps_the_token(cluster):
    before = cluster.plain["Secret", "stepwatch"]["data"]["token"]
    after = install(cluster, "stepwatch", "plain", {"settings": {"window_interval": "5m"}})

    assert after["Secret", "stepwatch"]["data"]["token"] == before
    assert len(base64.b64decode(before)) == 40


def test_pods_of_a_labelled_namespace_get_what_the_example_job_has(cluster):
    label = {"stepwatch-agent": "enabled"}
    cluster.namespace("training", label)
    cluster.namespace("strict", label | {"pod-security.kubernetes.io/enforce": "baseline"})
    cluster.create(JOB, "--namespace=training")

    def admitted(spec, namespace="training", labels=None):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": labels}, "spec": spec}
        return cluster.create(pod, f"--namespace={namespace}", "--dry-run=server")["spec"]

    bare = copy.deepcopy(JOB_POD)
    del bare["volumes"], bare["containers"][0]["env"], bare["containers"][0]["volumeMounts"]
    cluster.server.wait_for(lambda: "volumes" in admitted(bare), "the policy to apply")
    assert admitted(bare) == admitted(JOB_POD) == admitted(JOB_POD, "plain")
    assert "volumes" not in admitted(bare, "plain")
    assert "volumes" not in admitted(bare, labels={"stepwatch-agent": "disabled"})

    elsewhere = {"name": "PYTHONPATH", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}
    own = [{"name": "APP", "value": "/app"}, {"name": "PYTHONPATH", "value": "$(APP)"}]
    containers = [{"name": "a", "image": "i", "env": own}, {"name": "b", "image": "i", "env": [elsewhere]}]
    assert [each["env"] for each in admitted({"containers": containers})["containers"]] == [
        [own[0], {"name": "PYTHONPATH", "value": "/run/stepwatch/agent:$(APP)"}],
        [elsewhere],
    ]

    assert "volumes" not in admitted(bare, "strict")
    with pytest.raises(AssertionError, match="hostPath"):
        admitted(JOB_POD, "strict")


def test_the_pods_commands_and_mounts_give_the_example_job_an_agent_that_outlasts_an_upgrade(cluster, node):
    require_namespaces()
    require_tool("setpriv")
    pod = pod_of(cluster.plain["DaemonSet", "stepwatch"])
    (installer,), (container,) = pod["initContainers"], pod["containers"]
    runner = PodRunner(node, {"stepwatch": cluster.plain["Secret", "stepwatch"]["data"]})
    double = NvmlDouble(node.folder, [h100()])

    def start_pod():
        runner.start(pod, installer).finish()
        return runner.serve(pod, container, **double.env)

    daemon = start_pod()
    socket = runner.on_host("/var/lib/kubelet/pod-resources/kubelet.sock")
    with Kubelet(socket, [Pod("vision", "train", (double.uuid(0),))]):
        job = runner.start(JOB_POD, JOB_POD["containers"][0])
        daemon.wait_for(lambda: daemon.value("stepwatch_device_owner_info", owner="vision"))
    job.wait_for(lambda: daemon.value("stepwatch_steps_total"), "the job's steps")
    daemon.stop()
    daemon = start_pod()
    job.wait_for(lambda: daemon.value("stepwatch_steps_total"), "the job to find the new daemon")

    agent = runner.inside("/run/stepwatch/agent")
    for change, refusal in ((f"touch {agent}/x", "Read-only"), (f"mv {agent} {agent}.old", "busy")):
        assert refusal in runner.start(pod, container, ["sh", "-c", f"LC_ALL=C {change}"]).finish(status=1)


@pytest.mark.parametrize(
    "mistake", ["setings.x=1", "settings.window_intervall=5m", "hostPaths.jobs=relative"]
)
def test_a_mistake_in_the_values_is_refused(mistake):
    command = [require_tool("helm"), "template", CHART, "--set", mistake]

    assert "schema" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_schema_knows_every_setting_that_the_chart_does_not_fix():
    schema = json.loads((CHART / "values.schema.json").read_text())
    fixed = {"listen", "socket", "state_dir", "token_file", "kubelet_socket", "container_log_dir"}
    fixed |= {"tls_cert_file", "tls_key_file"}

    assert schema["properties"]["settings"]["properties"].keys() == settings.FIELDS.keys() - fixed
