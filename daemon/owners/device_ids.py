"""How schedulers name devices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.daemon.devices.vendors import VENDORS
from stepwatch.records.devices import Device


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


def from_kubernetes(resource: str, text: str) -> DeviceId | None:
    """None for a resource that is no accelerator. An id of an unknown form matches no device."""
    for vendor in VENDORS:
        if not re.fullmatch(vendor.kubernetes_resources, resource):
            continue
        for form in vendor.kubernetes_ids:
            if match := re.fullmatch(form, text):
                groups = match.groupdict()
                key = next(iter(groups))
                return DeviceId(key, groups[key], groups.get("instance"), vendor.name)
        return DeviceId("uuid", text, vendor=vendor.name)
    return None


def from_mapping_file(name: str, numbering: str) -> DeviceId | None:
    """`0`, `2.1` for an instance, or a UUID. None for any other file."""
    if match := re.fullmatch(r"([0-9]{1,4})(?:\.([0-9]{1,4}))?", name):
        return DeviceId(numbering, str(int(match[1])), match[2] and str(int(match[2])))
    is_uuid = any(re.fullmatch(vendor.uuid_pattern, name) for vendor in VENDORS)
    return DeviceId("uuid", name) if is_uuid else None
