"""The job's STEPWATCH_ASCEND_* variables, which say what a window on an NPU records."""

import os
import sys
from collections.abc import Collection, Mapping
from typing import NamedTuple

PREFIX = "STEPWATCH_ASCEND_"
MOST_DEVICES = 64


class Metric(NamedTuple):
    """One set of AI Core counters, as each interface names it. None where it lacks the set."""

    torch: str | None
    acl: int
    ge: int | None


METRICS = {
    "pipe": Metric("PipeUtilization", 1, 1),
    "arithmetic": Metric("ArithmeticUtilization", 0, 0),
    "memory": Metric("Memory", 2, 2),
    "memory_l0": Metric("MemoryL0", 3, 3),
    "resource_conflict": Metric("ResourceConflictRatio", 4, 4),
    "memory_ub": Metric("MemoryUB", 5, 5),
    "l2_cache": Metric("L2Cache", 6, 6),
    "pipeline_execute": Metric(None, 7, 7),
    "memory_access": Metric("MemoryAccess", 8, None),
    "none": Metric("AiCoreNone", 0xFF, 1),  # GE has no such value, and goes by the mask
}
_AI_CORE_METRICS = 0x4
_GE_DATA = {"task_time": 0x2, "ai_cpu": 0x8, "l2_cache": 0x10, "hccl": 0x20, "training_trace": 0x40}
_ACL_DATA = {"acl_api": 0x1, "msproftx": 0x80, "runtime_api": 0x100, "task_memory": 0x1000}
_DATA = {"ge": _GE_DATA, "acl": _GE_DATA | _ACL_DATA}
_USUAL_DATA = {"ge": "ai_cpu,hccl", "acl": "ai_cpu,hccl,acl_api"}


class Options(NamedTuple):
    metric: Metric
    level: int = 1  # torch_npu's
    devices: tuple[int, ...] = ()  # none means the training thread's own
    data_mask: int = 0


def parse(api: str, environment: Mapping[str, str]) -> Options:
    """`api` is torch, acl or ge. Raises ValueError, with a message that names the variable."""
    if chosen := _text(environment, "API"):
        _choice("API", chosen, _DATA)
    level = int(_choice("LEVEL", _text(environment, "LEVEL") or "1", ("0", "1", "2")))
    metrics = [name for name, metric in METRICS.items() if getattr(metric, api) is not None]
    has_counters = api != "torch" or level > 0
    name = _choice("METRIC", _text(environment, "METRIC") or ("pipe" if has_counters else "none"), metrics)
    if name != "none" and not has_counters:
        raise ValueError(f"{PREFIX}METRIC is {name!r}, but that needs {PREFIX}LEVEL 1 or 2")
    if api == "torch":
        return Options(METRICS[name], level)
    mask = _GE_DATA["task_time"] | (0 if name == "none" else _AI_CORE_METRICS)
    for kind in _items(_text(environment, "DATA") or _USUAL_DATA[api]):
        mask |= _DATA[api][_choice("DATA", kind, _DATA[api])]
    return Options(METRICS[name], level, _devices(_items(_text(environment, "DEVICES"))), mask)


def parse_or_complain(api: str) -> Options | None:
    try:
        return parse(api, os.environ)
    except ValueError as error:
        print(f"stepwatch: no window will open: {error}", file=sys.stderr)
        return None


def _text(environment: Mapping[str, str], name: str) -> str:
    return environment.get(PREFIX + name, "").strip().lower()


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"{PREFIX}{name} has {value!r}, but the choices are {', '.join(choices)}")
    return value


def _devices(items: list[str]) -> tuple[int, ...]:
    """CANN refuses all of these with nothing but a null pointer."""
    if len(items) > MOST_DEVICES:
        raise ValueError(f"{PREFIX}DEVICES has {len(items)} ids, but CANN takes at most {MOST_DEVICES}")
    devices: list[int] = []
    for item in items:
        if not (item.isascii() and item.isdigit() and len(item) < 10):
            raise ValueError(f"{PREFIX}DEVICES has {item!r}, but it must be a list of ids such as 0,1")
        if int(item) in devices:
            raise ValueError(f"{PREFIX}DEVICES has device {int(item)} twice")
        devices.append(int(item))
    return tuple(devices)
