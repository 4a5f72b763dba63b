"""A real gRPC server with the kubelet's pod-resources call, and the kubelet's log links."""

import hashlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, *parts):
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return _varint(number << 3 | 2) + _varint(len(data)) + data


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    devices: tuple[str, ...] = ()
    resource: str = "nvidia.com/gpu"  # or, with no slash, a DRA driver
    container: str = "main"
    generation: int = 0  # tells pods of one name apart

    @property
    def container_id(self):
        return hashlib.sha256(repr(self).encode()).hexdigest()

    @property
    def uid(self):
        return str(uuid.UUID(self.container_id[:32]))

    @property
    def cgroup(self):
        pod = f"kubepods-burstable-pod{self.uid.replace('-', '_')}.slice"
        return f"kubepods.slice/kubepods-burstable.slice/{pod}/cri-containerd-{self.container_id}.scope"

    def link_log(self, folder):
        folder.mkdir(exist_ok=True)
        name = f"{self.name}_{self.namespace}_{self.container}-{self.container_id}"[:251]
        link = folder / f"{name}.log"
        link.symlink_to(f"../pods/{self.namespace}_{self.name}_{self.uid}/{self.container}/0.log")
        return link

    def encode(self):
        if "/" in self.resource:
            topology = _field(3, _field(1, b"\x08\x01"))
            ids = [_field(2, each) for each in self.devices]
            held = _field(2, _field(1, self.resource), *ids, topology)
        else:
            claimed = [_field(4, _field(2, self.resource), _field(4, each)) for each in self.devices]
            held = _field(5, _field(2, "claim"), *claimed)
        cpu_ids = b"\x18\xac\x02"
        container = _field(3, _field(1, self.container), cpu_ids, held)
        return _field(1, _field(1, self.name), _field(2, self.namespace), container)


class Kubelet:
    """Set `pods` at any time, or `answer` to a function of the call's context."""

    def __init__(self, path, pods=()):
        self.pods = list(pods)
        self.answer = lambda context: b"".join(pod.encode() for pod in self.pods)
        methods = {"List": grpc.unary_unary_rpc_method_handler(lambda _, context: self.answer(context))}
        handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self._server = grpc.server(ThreadPoolExecutor(2), [handler])
        self._server.add_insecure_port(f"unix:{path}")
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()
