"""The chart, installed by the real Helm into a real API server."""

import base64
import http.client
import ssl
import subprocess
import urllib.parse

import psutil
import pytest
import yaml

from stepwatch import __version__
from stepwatch.daemon import settings
from stepwatch.dashboards.generate import rule_groups
from stepwatch.dashboards.settings import Settings
from tests.deploy.operator_crds import CRDS
from tests.deploy.pod_runner import PodRunner
from tests.support.cgroups import require_namespaces
from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.processes import new_node
from tests.support.servers.kubelet import Kubelet, Pod
from tests.support.servers.kubernetes import Cluster
from tests.support.tools import ROOT, missing, require_tool

pytestmark = pytest.mark.timeout(400)

CHART = ROOT / "helm/stepwatch"
JOB = yaml.safe_load((ROOT / "examples/kubernetes/training-job.yaml").read_text())
JOB_POD = JOB["spec"]["template"]["spec"]
KINDS = "daemonsets,services,secrets,configmaps,networkpolicies,serviceaccounts"
DIGEST = f"sha256:{'0' * 64}"
FULL = {
    "image": {
        "repository": "registry.example/stepwatch",
        "tag": "1",
        "digest": DIGEST,
        "pullPolicy": "Always",
    },
    "imagePullSecrets": [{"name": "pull"}],
    "settings": {
        "dcgm_metrics": True,
        "trace_quota": 5_000_000_000,
        "overhead_budget": 0.00001,
        "outside_sampling": "all",
    },
    "port": 9400,
    "tls": {"existingSecret": "certificate"},
    "monitoring": {"grafana_url": "https://grafana.example", "idle_for": "1h", "prices": {"H100": 2.5}},
    "archive": {"url": "s3://evidence/gpu", "endpoint": "https://store.example", "existingSecret": "keys"},
    "serviceAccount": {"name": "watcher", "annotations": {"eks.amazonaws.com/role-arn": "archiver"}},
    "updateStrategy": {"type": "OnDelete"},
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
        "relabelings": [{"action": "labeldrop", "regex": "pod"}],
        "metricRelabelings": [{"action": "drop", "sourceLabels": ["__name__"], "regex": "DCGM_.*"}],
    },
    "prometheusRule": {"labels": {"release": "prom"}},
    "dashboards": {"annotations": {"grafana_folder": "GPUs"}, "files": {"extra": "{}"}},
    "networkPolicy": {
        "enabled": True,
        "egress": [{"ports": [{"port": 443}, {"port": 53, "protocol": "UDP"}]}],
    },
}


def try_install(cluster, release, namespace, values=None, chart=CHART, flags=()):
    arguments = ["upgrade", "--install", release, chart, f"--namespace={namespace}", "--create-namespace"]
    return cluster.helm(*arguments, *flags, values=values)


def install(cluster, release, namespace, values=None, **options):
    result = try_install(cluster, release, namespace, values, **options)
    assert result.returncode == 0, result.stderr
    return cluster.objects(namespace, KINDS)


def pod_of(daemon_set):
    return daemon_set["spec"]["template"]["spec"]


def variables(container):
    return {each["name"]: each.get("value") for each in container.get("env", ())}


@pytest.fixture(scope="module")
def cluster():
    """With the default values installed before the operators' kinds exist, and the full ones after."""
    with new_node() as node:
        cluster = Cluster(node)
        cluster.plain = install(cluster, "stepwatch", "plain")
        for crd in CRDS:
            cluster.create(crd)
        cluster.kubectl("wait", "--for=condition=established", "crd", "--all", "--timeout=120s")
        names = {crd["metadata"]["name"] for crd in CRDS}
        cluster.server.wait_for(
            lambda: names <= {*cluster.try_kubectl("api-resources", "-oname").stdout.split()}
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
    daemon_set = cluster.full["DaemonSet", "gpu-stepwatch"]
    (daemon,) = pod_of(daemon_set)["containers"]
    assert (daemon["image"], daemon_set["spec"]["updateStrategy"]) == (
        f"registry.example/stepwatch:1@{DIGEST}",
        {"type": "OnDelete"},
    )
    account = cluster.full["ServiceAccount", pod_of(daemon_set)["serviceAccountName"]]
    assert account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"] == "archiver"
    # The GPU Operator's kind is there, but the Operator is not.
    assert pod_of(daemon_set)["nodeSelector"] == FULL["nodeSelector"]
    loaded = settings.load({}, variables(daemon))
    assert (loaded.dcgm_metrics, loaded.trace_quota, loaded.overhead_budget) == (True, 5 * 10**9, 0.00001)
    assert (loaded.listen[1], loaded.container_log_dir) == (9400, None)
    assert (loaded.archive, loaded.archive_endpoint) == ("s3://evidence/gpu", "https://store.example")
    assert daemon["envFrom"] == [{"secretRef": {"name": "keys"}}]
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
    (endpoint,) = monitor["spec"]["endpoints"]
    assert [each["action"] for each in endpoint["relabelings"] + endpoint["metricRelabelings"]] == [
        "replace",
        "labeldrop",
        "drop",
    ]
    rule = cluster.objects("full", "prometheusrules")["PrometheusRule", "gpu-stepwatch"]
    assert rule["spec"]["groups"] == rule_groups(
        Settings(grafana_url="https://grafana.example", idle_for=3600.0, prices={"h100": 2.5})
    )
    assert cluster.full["ConfigMap", "gpu-stepwatch-extra"]["data"] == {"extra.json": "{}"}


@pytest.mark.parametrize("flag", ["--reuse-values", "--reset-then-reuse-values"])
def test_an_upgrade_from_the_first_release_keeps_its_values_and_its_token(cluster, tmp_path, flag):
    command = [require_tool("git"), "archive", "4be48e3", "helm", "dashboards/generated"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        missing("the first release")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    namespace, values = (
        flag.strip("-"),
        {"settings": {"window_interval": "5m"}, "networkPolicy": {"enabled": True}},
    )
    before = install(cluster, "stepwatch", namespace, values, chart=tmp_path / "helm/stepwatch")
    after = install(cluster, "stepwatch", namespace, flags=[flag])

    assert all(after[name]["metadata"]["uid"] == each["metadata"]["uid"] for name, each in before.items())
    token = before["Secret", "stepwatch"]["data"]["token"]
    assert after["Secret", "stepwatch"]["data"]["token"] == token and len(base64.b64decode(token)) == 40
    old, new = (pod_of(each["DaemonSet", "stepwatch"]) for each in (before, after))
    assert settings.load({}, variables(new["containers"][0])).window_interval == 300
    assert new["volumes"] == old["volumes"]
    rule = cluster.objects(namespace, "prometheusrules")["PrometheusRule", "stepwatch"]
    assert rule["spec"]["groups"] == rule_groups(Settings())


def test_it_fits_itself_to_kube_prometheus_stack_and_each_kind_of_gpu_operator(cluster):
    def create(version, kind, labels=None, **body):
        document = {
            "apiVersion": version,
            "kind": kind,
            "metadata": {"name": "nvidia", "labels": labels},
            **body,
        }
        cluster.kubectl("apply", "--filename=-", document=document)

    def gpu_operator(release, **spec):
        labels = {"app.kubernetes.io/version": release}
        create("nvidia.com/v1", "ClusterPolicy", labels, spec=spec, status={"namespace": "gpu-operator"})

    def installed():
        return install(cluster, "stepwatch", "beside")["DaemonSet", "stepwatch"]["spec"]["template"]

    selector = {"matchLabels": {"release": "kps"}}
    create(
        "monitoring.coreos.com/v1",
        "Prometheus",
        spec={"serviceMonitorSelector": selector, "ruleSelector": selector},
    )
    create("node.k8s.io/v1", "RuntimeClass", handler="nvidia")
    try:
        gpu_operator("v25.10.1")
        pod = installed()["spec"]
        assert pod["runtimeClassName"] == "nvidia"
        assert pod["nodeSelector"] == {"nvidia.com/gpu.deploy.device-plugin": "true"}
        assert [each["name"] for each in pod["initContainers"]] == ["install-agent", "await-driver"]
        objects = cluster.objects("beside", "servicemonitors,prometheusrules").values()
        assert [each["metadata"]["labels"]["release"] for each in objects] == ["kps", "kps"]

        gpu_operator("v26.7.0", cdi={"nriPluginEnabled": True})
        assert "only to pods in gpu-operator" in try_install(cluster, "stepwatch", "beside").stderr
        allowed = [{"name": "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES", "value": "other, beside"}]
        gpu_operator("v26.7.0", cdi={"nriPluginEnabled": True}, toolkit={"env": allowed})
        template = installed()
        assert "runtimeClassName" not in template["spec"]
        assert template["spec"]["nodeSelector"]["nvidia.com/gpu.deploy.client"] == "true"
        annotations = template["metadata"]["annotations"]
        assert annotations["nvidia.cdi.k8s.io/container.stepwatch"] == "management.nvidia.com/gpu=all"
    finally:
        cluster.kubectl("delete", "clusterpolicies,prometheuses", "--all")


def test_pod_security_admits_the_example_job_only_where_it_allows_host_folders(cluster):
    cluster.namespace("strict", {"pod-security.kubernetes.io/enforce": "baseline"})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": JOB_POD}

    cluster.create(JOB, "--namespace=plain")
    with pytest.raises(AssertionError, match="hostPath"):
        cluster.create(pod, "--namespace=strict")


def test_with_tls_the_probes_and_the_scrape_reach_the_daemon(cluster, node):
    require_namespaces()
    (endpoint,) = cluster.objects("full", "servicemonitors")["ServiceMonitor", "gpu-stepwatch"]["spec"][
        "endpoints"
    ]
    name, trusted = endpoint["tlsConfig"]["serverName"], endpoint["tlsConfig"]["ca"]["secret"]
    request = "req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.crt -subj /CN=test"
    request += f" -addext subjectAltName=DNS:{name}"
    subprocess.run(
        [require_tool("openssl"), *request.split()], cwd=node.folder, check=True, capture_output=True
    )
    secret = {file: base64.b64encode((node.folder / file).read_bytes()) for file in ("tls.crt", "tls.key")}
    secrets = {trusted["name"]: secret, "gpu-stepwatch": cluster.full["Secret", "gpu-stepwatch"]["data"]}
    pod = pod_of(cluster.full["DaemonSet", "gpu-stepwatch"])
    (container,) = pod["containers"]
    harmless = {
        "STEPWATCH_ARCHIVE": "",
        "STEPWATCH_ARCHIVE_ENDPOINT": "http://127.0.0.1:1",
        "STEPWATCH_OUTSIDE_SAMPLING": "off",
    }
    url = urllib.parse.urlsplit(PodRunner(node, secrets).serve(pod, container, **harmless).url)

    assert (name, trusted["key"]) == ("gpu-stepwatch.full.svc", "ca.crt")
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")]
    for scheme, path in {
        (endpoint["scheme"], "/metrics"),
        *((p["scheme"].lower(), p["path"]) for p in probes),
    }:
        context = ssl.create_default_context(cafile=node.folder / "tls.crt")
        connection = http.client.HTTPConnection(url.hostname, url.port)
        connection.connect()
        connection.sock = context.wrap_socket(connection.sock, server_hostname=name)
        connection.request("GET", path)
        assert (scheme, connection.getresponse().status) == ("https", 200)
        connection.close()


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
        job = runner.start(JOB_POD, JOB_POD["containers"][0], PYTHONPATH="/app")
        daemon.wait_for(lambda: daemon.value("stepwatch_device_owner_info", owner="vision"))
    job.wait_for(lambda: daemon.value("stepwatch_steps_total"), "the job's steps")
    assert psutil.Process(job.pid).environ()["PYTHONPATH"].split(":")[1:] == ["/app"]
    daemon.stop()
    daemon = start_pod()
    job.wait_for(lambda: daemon.value("stepwatch_steps_total"), "the job to find the new daemon")

    agent = runner.inside("/run/stepwatch/agent")
    for change, refusal in ((f"touch {agent}/x", "Read-only"), (f"mv {agent} {agent}.old", "busy")):
        assert refusal in runner.start(pod, container, ["sh", "-c", f"LC_ALL=C {change}"]).finish(status=1)
