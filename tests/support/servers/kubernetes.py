"""A real Kubernetes API server and etcd on loopback. There is no kubelet, so no container runs."""

import json
import secrets
import subprocess

from tests.support.servers.prometheus import free_address
from tests.support.tools import require_tool


class Cluster:
    def __init__(self, node):
        self._node = node
        self._kubectl, self._helm = require_tool("kubectl"), require_tool("helm")
        self._config = node.folder / "kubeconfig"
        etcd, peers, address, token = free_address(), free_address(), free_address(), secrets.token_hex()
        node.start(
            [
                *(require_tool("etcd"), f"--data-dir={node.folder}/etcd", "--unsafe-no-fsync"),
                *(f"--listen-client-urls=http://{etcd}", f"--advertise-client-urls=http://{etcd}"),
                f"--listen-peer-urls=http://{peers}",
            ]
        )
        self._write_credentials(address, token)
        self.server = node.start([require_tool("kube-apiserver"), *self._flags(etcd, address)])
        self.server.wait_for(lambda: self.try_kubectl("get", "--raw=/readyz").returncode == 0, timeout=170)

    def _write_credentials(self, address, token):
        folder = self._node.folder
        subprocess.run(
            [require_tool("openssl"), "genrsa", "-out", folder / "key"], check=True, capture_output=True
        )
        (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
        cluster = {"server": f"https://{address}", "certificate-authority": f"{folder}/certs/apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(config))
        self._config.chmod(0o600)

    def _flags(self, etcd, address):
        folder = self._node.folder
        return [
            *(f"--etcd-servers=http://{etcd}", f"--secure-port={address.partition(':')[2]}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(
                f"--cert-dir={folder}/certs",
                f"--token-auth-file={folder}/tokens",
                "--authorization-mode=RBAC",
            ),
            *(f"--service-account-key-file={folder}/key", f"--service-account-signing-key-file={folder}/key"),
            *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
            "--disable-admission-plugins=ServiceAccount",  # no controller is here to make the accounts
        ]

    def _run(self, command, document=None):
        home = str(self._node.folder)
        environment = {"KUBECONFIG": str(self._config), "HOME": home}
        text = "" if document is None else json.dumps(document)
        return subprocess.run(
            list(map(str, command)), input=text, env=environment, capture_output=True, text=True
        )

    def try_kubectl(self, *arguments, document=None):
        return self._run([self._kubectl, *arguments], document)

    def kubectl(self, *arguments, document=None):
        result = self.try_kubectl(*arguments, document=document)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create(self, document, *flags):
        """The object as the server has admitted it."""
        return json.loads(self.kubectl("create", "--filename=-", "--output=json", *flags, document=document))

    def namespace(self, name, labels=None):
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})

    def objects(self, namespace, kinds):
        """By kind and name."""
        items = json.loads(self.kubectl("get", kinds, f"--namespace={namespace}", "--output=json"))["items"]
        return {(item["kind"], item["metadata"]["name"]): item for item in items}

    def helm(self, *arguments, values=None):
        return self._run([self._helm, *arguments, "--values=-"], values or {})
