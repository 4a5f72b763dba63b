"""What the daemon reads from its node: the kubelet, Slurm's folder, /proc and cgroups."""

import contextlib
import json
import shutil
import socket
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import hpack
from hyperframe.frame import DataFrame, HeadersFrame, SettingsFrame

from fuzz.checks import check_numbers
from fuzz.mutations import mutate_json, to_json
from fuzz.target import Target, scratch, written
from stepwatch.daemon import settings
from stepwatch.daemon.host import tenants
from stepwatch.daemon.host.idle_cores import IdleCores
from stepwatch.daemon.owners import kubelet, processes
from stepwatch.daemon.owners.slurm import MappingFolder
from stepwatch.daemon.owners.sources import AssignmentSources
from tests.support.servers.kubelet import Pod

INSTRUMENTED = (kubelet,)  # which the daemon imports only when it needs it
PID, POD = 7, Pod("vision", "train-0")
_UNBUILDABLE = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError, OSError)


def _folder_of(data: bytes, most_bytes: int | None = None) -> Path | None:
    """From a JSON object of texts, by their paths."""
    shutil.rmtree(scratch("node"), ignore_errors=True)
    scratch("node").mkdir()
    try:
        for name, text in json.loads(data).items():
            written(f"node/{name.replace('..', '_')}", text.encode(errors="surrogateescape")[:most_bytes])
    except _UNBUILDABLE:
        return None
    return scratch("node")


def _check_labels(value: object) -> None:
    """What cannot be encoded would break every scrape."""
    if isinstance(value, str):
        value.encode()
    for name in getattr(value, "__struct_fields__", ()):
        _check_labels(getattr(value, name))


def _poll(**paths: Path) -> None:
    schedulers = AssignmentSources()
    schedulers.poll(settings.load({name: str(path) for name, path in paths.items()}, {}))
    for each in (*schedulers.sources, *(grant.allocation for grant in schedulers.assignments)):
        _check_labels(each)


def check_slurm(data: bytes) -> None:
    if folder := _folder_of(data):
        MappingFolder(folder, "index")  # for which, unlike for the kubelet, a ValueError is no answer
        _poll(slurm_mapping_dir=folder)


def slurm_folders() -> Iterator[bytes]:
    details = 'user=0\naccount = "ml lab"  # a comment\n'
    yield to_json({"0": "41\n42_3\n", "1.2": "7+0\r\n9.server\n", "GPU-0a": "sABCD1234", "job-41": details})


def check_proc(data: bytes) -> None:
    if folder := _folder_of(data, 4096):  # the kernel writes no longer path
        proc, loaded = folder / "proc", settings.load({"container_log_dir": str(folder / "logs")}, {})
        tenants.identify(0, PID, proc)
        if process := processes.look_up(PID, loaded, proc):
            _check_labels(process.allocation)
            check_numbers(process)
        cores = IdleCores(proc, folder / "cgroup")
        for _ in range(2):
            cores.begin_pass()
            check_numbers(cores.of(PID))


def proc_folders() -> Iterator[bytes]:
    paths = (
        POD.cgroup,
        f"user.slice/user@1000.service/docker-{POD.container_id}.scope",
        "system.slice/slurmstepd.scope/job_41/step_0",
        "../system.slice/a.service",
    )
    files = {
        "proc/7/status": "Name:\tpython\nUid:\t0\t0\t0\t0\nNSpid:\t7\t1\n",
        "proc/7/stat": f"7 (a (odd) name) S {'0 ' * 18}900 0 0\n",
        f"logs/train-0_vision_main-{POD.container_id}.log": "",
        "cgroup/cpu.max": "200000 100000\n",
        "cgroup/cpu.stat": "usage_usec 900\nuser_usec 800\n",
        "cgroup/cpu/cpu.cfs_quota_us": "200000\n",
        "cgroup/cpu/cpu.cfs_period_us": "100000\n",
        "cgroup/cpuacct/cpuacct.usage": "900\n",
    }
    for text in (
        *(f"0::/{path}\n" for path in paths),
        "4:cpu,cpuacct:/slurm/uid_1/job_9\n1:name=systemd:/\n",
    ):
        yield to_json(files | {"proc/7/cgroup": text})


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _protobuf(fields: list) -> bytes:
    """From pairs of a field's number and its value."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value % 2**64)]
        else:
            body = value.encode(errors="surrogateescape") if isinstance(value, str) else _protobuf(value)
            parts += [_varint(number << 3 | 2), _varint(len(body)), body]
    return b"".join(parts)


def _http2(data: bytes) -> bytes:
    """From a JSON account of the answer. Anything else goes on the wire as it is."""
    try:
        answer, encoder = json.loads(data), hpack.Encoder()
        body = _protobuf(answer["pods"])
        frames = (
            SettingsFrame(),
            HeadersFrame(1, encoder.encode(answer["headers"]), flags=["END_HEADERS"]),
            DataFrame(1, len(body).to_bytes(5, "big") + body),
            HeadersFrame(1, encoder.encode(answer["trailers"]), flags=["END_HEADERS", "END_STREAM"]),
        )
        return b"".join(frame.serialize() for frame in frames)
    except _UNBUILDABLE:
        return data


@cache
def _listener() -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(scratch("kubelet.sock")))
    listener.listen()
    return listener


def _answer(listener: socket.socket, answer: bytes) -> None:
    with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
        connection.sendall(answer)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(1 << 16):
            pass


def check_kubelet(data: bytes) -> None:
    server = threading.Thread(target=_answer, args=(_listener(), _http2(data)), daemon=True)
    server.start()
    _poll(kubelet_socket=scratch("kubelet.sock"))
    server.join()


def kubelet_answers() -> Iterator[bytes]:
    containers = (
        [[1, "main"], [3, 300], [2, [[1, "nvidia.com/gpu"], [2, "GPU-0a::1"], [2, "nvidia0/gi1"]]]],
        [[1, "main"], [2, [[1, "huawei.com/Ascend910"], [2, "Ascend910-2c-100-1_0"]]]],
        [[1, "main"], [5, [[4, [[2, "gpu.nvidia.com"], [4, "gpu-1"]]]]]],
    )
    for container in containers:
        headers = {":status": "200", "content-type": "application/grpc"}
        pods = [[1, [[1, "train-0"], [2, "vision"], [3, container]]]]
        trailers = {"grpc-status": "0", "grpc-message": "OK"}
        yield (answer := to_json({"headers": headers, "pods": pods, "trailers": trailers}))
        yield _http2(answer)


TARGETS = {
    "kubelet": Target(check_kubelet, kubelet_answers, mutate_json),
    "slurm": Target(check_slurm, slurm_folders, mutate_json),
    "proc": Target(check_proc, proc_folders, mutate_json),
}
