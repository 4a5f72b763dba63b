"""`stepwatch status`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from stepwatch.cli.client import ask
from stepwatch.cli.render import optional_duration, percent, print_findings, print_json, print_table
from stepwatch.records.analysis import Finding
from stepwatch.text import printable, size

DEVICE_HEADER = ("Device", "Busy", "SM", "Tensor", "Memory", "Power")
NO_WORKLOADS = "No workloads. Start one with `stepwatch run -- COMMAND`."


def command(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show this node's devices and your workloads, with what holds each back."""
    status = ask({"type": "status"})["status"]
    if as_json:
        print_json(status)
    else:
        print_status(status)


def print_status(status: dict[str, Any]) -> None:
    for line in outages(status):
        print(line)
    print_table(DEVICE_HEADER, [device_row(device) for device in status["devices"]])
    header = ("Workload", "Rank", "State", "Steps", "Step", "Samples/s", "Windows", "Cause")
    workloads = told_apart(status["workloads"])
    print_table(header, [_workload_row(workload) for workload in workloads])
    if not workloads:
        print(f"\n{NO_WORKLOADS}")
    _print_standstills(workloads)
    shown = set()
    for workload in workloads:
        # Ranks of one job mostly share a verdict.
        verdict = workload["name"], workload["cause"]
        if workload["findings"] and verdict not in shown:
            shown.add(verdict)
            print(f"\n== {printable(workload['name'])}, rank {workload['rank']}")
            print_findings(msgspec.convert(workload["findings"], list[Finding]))


def told_apart(workloads: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With several owners, each is named as `stepwatch profile` takes it: OWNER/NAME."""
    if len({workload["owner"] for workload in workloads}) < 2:
        return workloads
    return [workload | {"name": f"{workload['owner']}/{workload['name']}"} for workload in workloads]


def _print_standstills(workloads: list[dict[str, Any]]) -> None:
    """Ranks that stand at one line share a row, so that the one that differs stands out."""
    places: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for workload in workloads:
        if not workload["answering"]:
            places[workload["name"], "no longer answers"].append(str(workload["rank"]))
        elif workload["stack"]:
            calls = ", from ".join(
                f"{Path(site['file']).name}:{site['line']}" for site in workload["stack"][:4]
            )
            places[workload["name"], f"stands at {calls}"].append(str(workload["rank"]))
    if places:
        print()
    for (name, place), ranks in places.items():
        print(printable(f"{name}, rank {', '.join(ranks)}: {place}"))


def outages(status: dict[str, Any]) -> list[str]:
    down = [source for source in status["sources"] if not source["up"]]
    return [
        printable(f"{source['name']} is down ({source['reason']}). {source['remedy']}") for source in down
    ]


def device_row(device: dict[str, Any]) -> tuple[str, ...]:
    used, total, power = device["memory_used_bytes"], device["memory_total_bytes"], device["power_watts"]
    return (
        f"{device['kind'].upper()} {device['index']}: {device['model']}",
        percent(device["utilization"]) if device["up"] else "down",
        percent(device["sm_active"]),
        percent(device["tensor_active"]),
        "-" if used is None or total is None else f"{size(used)} of {size(total)}",
        "-" if power is None else f"{power:.0f} W",
    )


def _workload_row(workload: dict[str, Any]) -> tuple[str, ...]:
    good = [window for window in workload["windows"] if window["outcome"] == "ok"]
    speed, off = workload["samples_per_second"], workload["windows_off"]
    return (
        workload["name"],
        str(workload["rank"]),
        workload["state"],
        f"{workload['steps']:,}",
        optional_duration(workload["step_seconds"]),
        "-" if speed is None else f"{speed:,.1f}",
        f"off: {off}" if off else f"{len(good)}, last #{good[-1]['id']}" if good else "0",
        workload["cause"],
    )
