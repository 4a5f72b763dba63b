"""Times the rules and the Fleet dashboard on a real Prometheus that holds a simulated fleet.

    python -m benchmarks.fleet_scale [--nodes 128] [--hours 24]

Prometheus scrapes the real exposition of made-up nodes with eight devices each. Their past is backfilled: as
much of the scraped series as the rules look back on, and `--hours` of the recorded ones, in which each job
gives way to a new one every six hours. Exits with 1 if a target is missed.
"""

import argparse
import dataclasses
import itertools
import json
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import psutil
from msgspec.structs import replace

from stepwatch.dashboards.generate import generate
from stepwatch.dashboards.promql import with_labels
from stepwatch.dashboards.settings import Settings
from stepwatch.records.peaks import Peaks, Rate
from stepwatch.records.runs import RunError
from stepwatch.records.snapshot import Snapshot
from tests.dashboards.alertmanager import serving
from tests.dashboards.backfill import BackfilledPrometheus
from tests.dashboards.queries import panel_queries, run
from tests.dashboards.snapshots import gpu, holder, rank, snapshot, verdict
from tests.support.processes import Node, new_node
from tests.support.servers.prometheus import render
from tests.support.waiting import wait_for

RULES_TARGET_SECONDS = 5.0
PANEL_TARGET_SECONDS = 1.0
DEVICES_A_NODE = 8
JOB_SIZES = (128, *[8] * 12, 32, 32, *[2] * 16, *[1] * 16)
OWNERS = 20
JOB_SECONDS = 6 * 3600
SCRAPE_SECONDS = 15
RUNS = 3
SETTINGS = Settings(prices={"h100": 3.0}, grafana_url="https://grafana", archive_url="https://reports")
# The scraped series that rules read with a range or an offset.
LOOKED_BACK_ON = (
    'stepwatch_device_throttled{reason!="power_cap"}',
    'stepwatch_device_ecc_errors_total{type="uncorrected"}',
    'stepwatch_windows_total{outcome!~"skipped|aborted"}',
    "stepwatch_budgeted_overhead_seconds_total",
    "stepwatch_build_info",
)
WALL_SECONDS = re.compile(rb"^(stepwatch_wall_seconds_total\S+) (\S+)", re.MULTILINE)
# The alerts that the wasteful jobs would have had all along.
PAST_ALERTS = with_labels(
    "group by (owner, workload, job_id) (job:stepwatch_lost:ratio > 0.4)",
    __name__="ALERTS",
    alertname="StepwatchWorkloadUnderutilized",
    alertstate="firing",
    severity="warning",
)

Labels = dict[str, str]


def devices() -> Iterator[tuple[Any, ...]]:
    """Each device with whatever is on it. One job in ten has no agent, one in five waits for input, and one
    in fifty has just failed.
    """
    uuids = (f"GPU-{number:08x}" for number in itertools.count())
    for job, size in enumerate(itertools.cycle(JOB_SIZES)):
        owner, wait = f"team-{job % OWNERS}", 0.1 if size > 1 else None
        found = verdict(
            fix="blocking_call",
            input=0.11 if job % 5 else 0.5,
            host_code=0.04,
            launch=0.03,
            gc=0.01,
            communication=0.1,
        )
        for number, uuid in zip(range(size), uuids, strict=False):
            if job % 10 == 9:
                yield gpu(uuid, utilization=0.1), holder(uuid, owner, pod=f"job-{job}")
            else:
                facts = {"verdict": found, "peer_group": "a", "collective_wait_ratio": wait}
                facts["wall_seconds"] = {("training", part): share for part, share in found.ledger.items()}
                if job % 50 == 7:
                    facts |= {
                        "state": "ended",
                        "ending": "failed",
                        "error": RunError("ValueError", "train.py:9"),
                    }
                yield (
                    gpu(uuid),
                    holder(uuid, owner, pod=f"job-{job}"),
                    rank(number, uuid, name=f"job-{job}", owner=owner, **facts),
                )


def fleet(nodes: int) -> list[Snapshot]:
    remaining = devices()
    parts = (itertools.chain(*itertools.islice(remaining, DEVICES_A_NODE)) for _ in range(nodes))
    return [with_measured_peaks(snapshot(*each)) for each in parts]


def with_measured_peaks(node: Snapshot) -> Snapshot:
    sustained = {"fp16": Rate(6e14)}
    peaks = {
        card.uuid: Peaks(uuid=card.uuid, device_name=card.model, measured_at=0, tool="", sustained=sustained)
        for card in node.devices
    }
    return replace(node, peaks=peaks)


def advanced(counter: re.Match[bytes]) -> bytes:
    """The snapshots hold one second's worth."""
    return b"%s %f" % (counter[1], float(counter[2]) * time.time())


def exporter(pages: list[bytes]) -> type[BaseHTTPRequestHandler]:
    class Exporter(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(WALL_SECONDS.sub(advanced, pages[int(self.path[1:])]))

        def log_message(self, *_: object) -> None:
            pass

    return Exporter


def start(
    node: Node, url: str, nodes: int, settings: Settings, histories: list[Path]
) -> BackfilledPrometheus:
    targets = [
        {
            "targets": [url.removeprefix("http://")],
            "labels": {"instance": f"node-{n}", "__metrics_path__": f"/{n}"},
        }
        for n in range(nodes)
    ]
    config = {
        "global": {"scrape_interval": f"{SCRAPE_SECONDS}s"},
        "rule_files": [str(node.script(generate(settings)["rules.yml"], "rules.yml"))],
        "scrape_configs": [{"job_name": "stepwatch", "static_configs": targets}],
    }
    return BackfilledPrometheus(node, histories, json.dumps(config))


def await_whole_fleet(prometheus: BackfilledPrometheus, nodes: int) -> None:
    whole = f"sum(owner_cause:stepwatch_devices:sum) > {nodes * DEVICES_A_NODE - 0.01}"
    whole += " and count(job:stepwatch_memory:ratio) and count(job:stepwatch_latest_run:timestamp)"
    wait_for(lambda: time.sleep(1) or prometheus.query(whole), "the ledger to sum to the fleet", 600)


def write_history(
    path: Path, series: list[tuple[Labels, float]], seconds: float, step: int, end: float
) -> Path:
    """The ledger's values vary, since constant ones compress to nothing and are read faster."""
    with path.open("w") as file:
        for labels, value in series:
            name = labels["__name__"]
            noise = 0.05 * ("_cause:" in name)
            text = ",".join(f'{key}="{each}"' for key, each in labels.items() if key != "__name__")
            for generation, ages in itertools.groupby(
                range(int(seconds), 0, -step), lambda a: a // JOB_SECONDS
            ):
                renamed = text.replace('workload="', f'workload="old{generation}-') if generation else text
                file.writelines(
                    f"{name}{{{renamed}}} {value * (1 + noise * random.random())} {int(end) - age}\n"
                    for age in ages
                )
        file.write("# EOF\n")
    return path


def invent_past(folder: Path, url: str, nodes: int, hours: float) -> list[Path]:
    """Runs the rules once, to learn which series they record."""
    with new_node() as node:
        prometheus = start(node, url, nodes, dataclasses.replace(SETTINGS, interval=5), [])
        await_whole_fleet(prometheus, nodes)
        scraped = [series for query in LOOKED_BACK_ON for series in prometheus.query(query)]
        read = "owner_cause:.+|workload_(cause|fix):.+:increase|workload_line:.+|run:stepwatch_failure:.+"
        judged = "(device|job|job_device|job_line|run):.+|holder:stepwatch_in_startup_grace:info"
        recent = prometheus.query(f'{{__name__=~"{judged}", __name__!~"{read}"}}')
        totals = prometheus.query(f'{{__name__=~"{read}"}}') + prometheus.query(PAST_ALERTS)
    end = time.time()
    return [
        write_history(folder / "scraped.txt", scraped, 3900, SCRAPE_SECONDS, end),
        write_history(folder / "recent.txt", recent, SETTINGS.waste_span + 300, 60, end),
        write_history(folder / "totals.txt", totals, hours * 3600, 60, end),
    ]


def time_rules(prometheus: BackfilledPrometheus) -> list[float]:
    """Seconds for all groups together, by Prometheus's own clock, in each of several evaluations."""

    def evaluations() -> dict[str, float]:
        return {
            g["name"] + g["lastEvaluation"]: g["evaluationTime"] for g in prometheus.api("rules")["groups"]
        }

    totals = []
    for _ in range(RUNS):
        before = evaluations()
        while not (latest := evaluations()).keys().isdisjoint(before):
            time.sleep(2)
        totals.append(sum(latest.values()))
    if "Evaluating rule failed" in prometheus.process.output:
        sys.exit(prometheus.process.output)
    return totals


def time_panels(prometheus: BackfilledPrometheus, hours: float) -> dict[str, float]:
    """A panel's time is that of its queries one after another, as the median of several runs."""
    board = json.loads(generate(SETTINGS)["dashboards/stepwatch-fleet.json"])
    seconds = int(hours * 3600)
    variables = {"owner": ".*", "__range": f"{seconds}s"}
    panels: dict[str, float] = {}
    for title, target in panel_queries(board):
        runs = []
        for _ in range(RUNS):
            started = time.perf_counter()
            rows = run(
                prometheus, target, variables, end=time.time(), seconds=seconds, step=max(60, seconds // 720)
            )
            runs.append(time.perf_counter() - started)
            if not rows:
                sys.exit(f"the panel {title} has no data")
        panels[title] = panels.get(title, 0.0) + statistics.median(runs)
    return panels


def print_size(prometheus: BackfilledPrometheus) -> None:
    for kind, names in (("scraped", "stepwatch_.+"), ("recorded", ".+:.+")):
        ((_, count),) = prometheus.query(f'count({{__name__=~"{names}"}})')
        print(f"{count:,.0f} {kind} series")
    memory = psutil.Process(prometheus.process.pid).memory_info().rss
    print(f"{len(prometheus.query('ALERTS'))} alerts; Prometheus holds {memory / 2**20:,.0f} MiB")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--hours", type=float, default=24)
    options = parser.parse_args()
    with serving(exporter([render(each) for each in fleet(options.nodes)])) as url, new_node() as node:
        histories = invent_past(node.folder, url, options.nodes, options.hours)
        prometheus = start(node, url, options.nodes, SETTINGS, histories)
        wait_for(
            lambda: time.sleep(1) or prometheus.query(f"sum(up) == {options.nodes}"), "every scrape", 600
        )
        rules = time_rules(prometheus)
        await_whole_fleet(prometheus, options.nodes)
        panels = time_panels(prometheus, options.hours)
        print(f"{options.nodes * DEVICES_A_NODE:,} devices, {options.hours:g} hours")
        print_size(prometheus)
    print(f"All rules: {', '.join(f'{seconds:.2f}' for seconds in rules)} s")
    for title, seconds in panels.items():
        print(f"{seconds:6.3f} s  {title}")
    return int(max(rules) >= RULES_TARGET_SECONDS or max(panels.values()) >= PANEL_TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
