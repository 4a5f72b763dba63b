"""Asks the kubelet which container has which device: one gRPC call, without the weight of grpcio."""

import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h2.connection
import h2.events
import h2.exceptions

from stepwatch.daemon.owners.pods import PodContainer

DEADLINE_SECONDS = 3.0
_MAX_ANSWER_BYTES = 16 << 20
_PREFIX_BYTES = 5  # of a gRPC message: whether it is compressed, and its length
_REQUEST = (
    (":method", "POST"),
    (":scheme", "http"),
    (":authority", "localhost"),
    (":path", "/v1.PodResourcesLister/List"),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
)
_VARINT, _BYTES, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}


class PodDevice(NamedTuple):
    to: PodContainer
    resource: str  # a device plug-in's resource, or a DRA driver
    device_id: str


def list_pod_devices(path: Path) -> list[PodDevice]:
    """Raises OSError if the kubelet does not answer, and ValueError if its answer is of no use."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(DEADLINE_SECONDS)
        connection.connect(str(path))
        try:
            body = _call(connection, time.monotonic() + DEADLINE_SECONDS)
        except h2.exceptions.H2Error as error:
            raise ValueError(f"not gRPC: {error!r}") from None
    if len(body) - _PREFIX_BYTES != int.from_bytes(body[1:_PREFIX_BYTES], "big") or body[0]:
        raise ValueError("the answer is incomplete or compressed")
    return list(_assignments(body[_PREFIX_BYTES:]))


def _call(connection: socket.socket, deadline: float) -> bytes:
    http, body = h2.connection.H2Connection(), bytearray()
    http.initiate_connection()
    http.send_headers(1, _REQUEST)
    http.send_data(1, bytes(_PREFIX_BYTES), end_stream=True)
    while len(body) <= _MAX_ANSWER_BYTES:
        if (seconds_left := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        connection.settimeout(seconds_left)
        if outgoing := http.data_to_send():
            connection.sendall(outgoing)
        if not (data := connection.recv(1 << 16)):
            raise ConnectionResetError("the connection closed")
        for event in http.receive_data(data):
            if isinstance(event, h2.events.DataReceived):
                body += event.data
                http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                _check_status(dict(event.headers))
            elif isinstance(event, h2.events.StreamReset):
                raise ConnectionResetError("the call was cancelled")
            elif isinstance(event, h2.events.StreamEnded):
                return bytes(body)
    raise ValueError("the answer is too large")


def _check_status(headers: dict[bytes, bytes]) -> None:
    if (status := headers.get(b"grpc-status", b"0")) != b"0":
        detail = status + b" " + headers.get(b"grpc-message", b"")[:200]
        raise ValueError(f"gRPC status {detail.decode(errors='replace')}")


def _assignments(response: bytes) -> Iterator[PodDevice]:
    """The numbers are those of the kubelet's pod-resources API, version 1."""
    for pod in _Message(response).messages(1):
        for container in pod.messages(3):
            name = PodContainer(namespace=pod.text(2), pod=pod.text(1), container=container.text(1))
            for devices in container.messages(2):
                yield from (PodDevice(name, devices.text(1), each) for each in devices.texts(2))
            for claim in container.messages(5):
                yield from (PodDevice(name, each.text(2), each.text(4)) for each in claim.messages(4))


class _Message:
    """The strings and nested messages of a protocol buffer, by field number."""

    def __init__(self, data: bytes) -> None:
        self._fields: defaultdict[int, list[bytes]] = defaultdict(list)
        at = 0
        while at < len(data):
            key, at = _varint(data, at)
            number, kind = divmod(key, 8)
            if kind == _VARINT:
                _, at = _varint(data, at)
            elif kind == _BYTES:
                length, at = _varint(data, at)
                self._fields[number].append(data[at : at + length])
                at += length
            elif kind in _FIXED_WIDTHS:
                at += _FIXED_WIDTHS[kind]
            else:
                raise ValueError("the answer is not a protocol buffer")
        if at > len(data):
            raise ValueError("the answer is cut short")

    def messages(self, number: int) -> list["_Message"]:
        return [_Message(data) for data in self._fields[number]]

    def texts(self, number: int) -> list[str]:
        return [data.decode() for data in self._fields[number]]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("the answer is cut short")
