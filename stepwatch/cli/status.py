"""`stepwatch status`."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from stepwatch.cli.client import ask
from stepwatch.cli.errors import UserError
from stepwatch.cli.lines import print_wall
from stepwatch.cli.render import (
    optional_duration,
    percent,
    print_findings,
    print_json,
    print_ledger,
    print_table,
)
from stepwatch.records.analysis import Finding
from stepwatch.text import duration, printable, size

DEVICE_HEADER = ("Device", "Busy", "SM", "Tensor", "Memory", "Power")
NO_WORKLOADS = "No workloads. Start one with `stepwatch run -- COMMAND`."


def command(
    workload: Annotated[str | None, typer.Argument(help="NAME or OWNER/NAME. Default: all of yours.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show this node's devices and your workloads, with what holds each back."""
    status = ask({"type": "status"})["status"]
    if workload is not None:
        status["workloads"] = _named(status["workloads"], workload)
    if as_json:
        print_json(status)
    else:
        print_status(status, in_full=workload is not None)


def _named(workloads: list[dict[str, Any]], name: str) -> list[dict[str, Any]]:
    exact = [each for each in workloads if f"{each['owner']}/{each['name']}" == name]
    if found := exact or [each for each in workloads if each["name"] == name]:
        return found
    names = ", ".join(sorted({each["name"] for each in told_apart(workloads)}))
    raise UserError(
        f"no workload is named {name}; " + (f"choose from: {names}" if names else "none is running")
    )


def print_status(status: dict[str, Any], *, in_full: bool = False) -> None:
    """`in_full` shows the ledger of a healthy workload too."""
    for line in outages(status):
        print(line)
    print_table(DEVICE_HEADER, [device_row(device) for device in status["devices"]])
    header = ("Workload", "Rank", "State", "Steps", "Step", "Samples/s", "Windows", "Cause")
    workloads = told_apart(status["workloads"])
    print_table(header, [_workload_row(workload) for workload in workloads])
    if not workloads:
        print(f"\n{NO_WORKLOADS}")
    for process in status.get("unwatched", ()):
        print(f"\nA job is not listed: {printable(process['why'])}.")
    _print_standstills(workloads)
    shown = set()
    for workload in workloads:
        # Ranks of one job mostly share a verdict.
        verdict = workload["name"], workload["cause"]
        if (workload["findings"] or in_full) and verdict not in shown:
            shown.add(verdict)
            print(f"\n== {printable(workload['name'])}, rank {workload['rank']}")
            print_findings(msgspec.convert(workload["findings"], list[Finding]))
            if in_full and workload["ledger"]:
                print_ledger(workload["ledger"])
            if since_start := workload.get("since_start"):
                print_wall(workload, time.time() - since_start["seconds"])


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


def _step_cell(workload: dict[str, Any]) -> str:
    """The real time per step is shown where it differs from the steady one."""
    steady, real = workload["step_seconds"], workload.get("wall_step_seconds")
    return optional_duration(steady) + (
        f", real {duration(real)}" if steady and real and real > 1.1 * steady else ""
    )


def _workload_row(workload: dict[str, Any]) -> tuple[str, ...]:
    good = [window for window in workload["windows"] if window["outcome"] == "ok"]
    speed, off = workload["samples_per_second"], workload["windows_off"]
    return (
        workload["name"],
        str(workload["rank"]),
        workload["state"],
        f"{workload['steps']:,}",
        _step_cell(workload),
        "-" if speed is None else f"{speed:,.1f}",
        f"off: {off}" if off else f"{len(good)}, last #{good[-1]['id']}" if good else "0",
        workload["cause"],
    )
