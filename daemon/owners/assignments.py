"""What a scheduler says: this device is given to that job, whether or not it runs anything there."""

from typing import NamedTuple

from stepwatch.daemon.owners.device_ids import DeviceId
from stepwatch.records.devices import Allocation

UNKNOWN_OWNER = "unknown"


class Assignment(NamedTuple):
    device: DeviceId
    allocation: Allocation
    since: float | None = None  # Unix seconds, if the scheduler left a sign of it
    run: str = ""  # differs when a job of the same name takes the place of another


def pod_allocation(namespace: str, pod: str, container: str) -> Allocation:
    return Allocation(owner=namespace, k8s_namespace=namespace, k8s_pod=pod, k8s_container=container)
