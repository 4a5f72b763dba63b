"""How schedulers name devices. A new vendor adds a row to `_KUBERNETES`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.readings import Device


class DeviceId(NamedTuple):
    key: str  # the field of `Device` that names the card: uuid, index or minor
    value: str
    instance: str | None = None  # the number of a GPU instance on that card
    vendor: str | None = None

    def __str__(self) -> str:
        return f"{self.key} {self.value}" + (f", instance {self.instance}" if self.instance else "")

    def among(self, devices: Sequence[Device]) -> list[Device]:
        own = [each for each in devices if each.kind != "cpu" and self.vendor in (None, each.vendor)]
        named = [each for each in own if str(getattr(each, self.key)) == self.value]
        if self.instance is None:
            # Instances have their card's numbers.
            return [each for each in named if self.key == "uuid" or each.parent_uuid is None]
        cards = {each.uuid for each in named}
        return [
            each
            for each in own
            if each.up and each.parent_uuid in cards and str(each.gpu_instance_id) == self.instance
        ]


# Vendor -> its resources and DRA drivers, and the forms of their ids. A form's first group is named after
# the field of `Device` that it holds.
_KUBERNETES = {
    "nvidia": (
        r"nvidia\.com/.+|gpu\.nvidia\.com",
        (
            r"(?P<uuid>(?:GPU|MIG)-[0-9a-f-]+)(?:::\d+)?",  # ::N is one share of a time-sliced device
            r"MIG-(?P<uuid>GPU-[0-9a-f-]+)/(?P<instance>\d+)/\d+(?:::\d+)?",  # drivers before 470
            r"nvidia(?P<minor>\d+)(?:/gi(?P<instance>\d+))?(?:/vgpu\d+)?",  # GKE
            r"gpu-(?P<minor>\d+)",  # DRA
        ),
    ),
    "huawei": (
        r"huawei\.com/(Ascend\d+[A-Z0-9]*(-\d+c[\w.]*)?|npu)",
        (
            r"(?:Ascend\w+|npu)-(?P<minor>\d+)",
            r"Ascend\w+-\d+c[\w.]*-\d+-(?P<minor>\d+)(?:_\d+)?",  # a virtual NPU, and last its chip
        ),
    ),
}


def from_kubernetes(resource: str, text: str) -> DeviceId | None:
    """None for a resource that is no accelerator. An id of an unknown form matches no device."""
    for vendor, (resources, forms) in _KUBERNETES.items():
        if not re.fullmatch(resources, resource):
            continue
        for form in forms:
            if match := re.fullmatch(form, text):
                groups = match.groupdict()
                key = next(iter(groups))
                return DeviceId(key, groups[key], groups.get("instance"), vendor)
        return DeviceId("uuid", text, vendor=vendor)
    return None


def from_mapping_file(name: str, numbering: str) -> DeviceId | None:
    """`0`, `2.1` for an instance, or a UUID. None for any other file."""
    if match := re.fullmatch(r"([0-9]{1,4})(?:\.([0-9]{1,4}))?", name):
        return DeviceId(numbering, str(int(match[1])), match[2] and str(int(match[2])))
    return DeviceId("uuid", name) if re.fullmatch(r"(?:GPU|MIG)-[0-9a-f-]+|NPU-[0-9A-F-]+", name) else None
