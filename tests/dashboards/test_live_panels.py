"""Every query of every dashboard, on a real Prometheus that scrapes the real daemon."""

import contextlib
import json
import time

from stepwatch.daemon.store.peaks import save_peaks
from stepwatch.dashboards.generate import generate
from stepwatch.dashboards.settings import Settings
from stepwatch.records.peaks import Peaks, Rate
from tests.analysis.loops import exposed_all_reduce, slow_loader
from tests.analysis.roofline.loops import products_and_additions
from tests.dashboards.queries import choices, panel_queries, run
from tests.dashboards.simulated_rank import SimulatedRank
from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.servers.prometheus import Prometheus
from tests.support.waiting import wait_for

SETTINGS = Settings(interval=0.5, prices={"h100": 3.0}, keep_labels=("cluster",), selector='job="stepwatch"')
TARGET_LABELS = {"cluster": "east", "pod": "stepwatch-abcde", "namespace": "monitoring"}
# Here their queries need only be valid. `make dashboards` has the faults that fill them.
OF_FAULTS = {"Lost cards", "Nodes with no driver", "Bad memory", "Alerts", "Failures", "Fixes"}
# Only a source that is down has a reason, only a run that failed an error, and not every finding a fix.
OPTIONAL = {"reason", "error", "where", "fix"}


def test_every_panel_and_variable_has_data(node):
    files = generate(SETTINGS)
    boards = [json.loads(text) for name, text in files.items() if name.endswith(".json")]
    double = NvmlDouble(
        node.folder, [h100(processes=[]), h100(processes=[], utilization=0.25), h100(), h100()]
    )
    node.slurm_mapping_dir.mkdir()
    (node.slurm_mapping_dir / "3").write_text("77\n")
    peaks = Peaks(uuid=double.uuid(3), device_name="", measured_at=0, tool="", sustained={"fp16": Rate(6e14)})
    save_peaks(peaks, node.state_dir)
    daemon = node.serve(env=double.env, top_kernels=3, stall_after="1s")
    rules = [str(node.script(files["rules.yml"], "rules.yml"))]
    servers = [
        Prometheus(node, [daemon], labels=TARGET_LABELS, honor_labels=honor, rule_files=rules)
        for honor in (False, True)
    ]
    daemon.wait_for(lambda: daemon.samples("stepwatch_device_utilization_ratio"), "readings")
    double.xid(2, 31)

    with contextlib.ExitStack() as stack:

        def connect(name, number, card, loop, **report):
            rank = SimulatedRank(daemon, name, number, double.uuid(card), loop, **report)
            stack.callback(rank.close)
            rank.step()
            return rank

        ranks = connect("llm", 0, 0, exposed_all_reduce), connect("llm", 1, 1, slow_loader)
        connect("stuck", 0, 2, slow_loader, obstacle="user_profiler")
        ranks[0].send_window(products_and_additions)
        daemon.wait_for(lambda: daemon.good_windows("llm", 0), "a window with shapes")
        for rank in ranks:
            rank.send_window()

        def step():
            for rank in ranks:
                rank.step()

        for prometheus in servers:
            wait_until_all_have_data(prometheus, boards, step)
            assert "Evaluating rule failed" not in prometheus.process.output


def wait_until_all_have_data(prometheus, boards, step):
    missing = {
        (board["uid"], title, t["refId"]): (board, t) for board in boards for title, t in panel_queries(board)
    }

    def all_found():
        chosen = {board["uid"]: choose(prometheus, board) for board in boards}
        for key, (board, target) in list(missing.items()):
            step()
            if variables := chosen[board["uid"]]:
                variables = variables | (
                    {"workload": "stuck", "job_id": ".*", "run": ".*"}
                    if "stack:info" in target["expr"]
                    else {}
                )
                rows = run(prometheus, target, variables, end=time.time(), seconds=10, step=1)
                if key[1] in OF_FAULTS or (rows and has_its_columns(board, key[1], rows)):
                    del missing[key]
        return not missing

    wait_for(all_found, lambda: f"data in {list(missing)}")


def choose(prometheus, board):
    """A value for each variable, or None while one of them has no choices."""
    variables = {"__range": "1h", "__range_s": "3600", "__rate_interval": "10s"}
    for variable in board["templating"]["list"][1:]:
        if not (found := choices(prometheus, variable, variables)):
            return None
        variables[variable["name"]] = variable.get("allValue", "llm" if "llm" in found else found[0])
    return variables


def has_its_columns(board, title, rows):
    tables = [panel for panel in board["panels"] if (panel["title"], panel["type"]) == (title, "table")]
    shown = {name for table in tables for name in table["transformations"][1]["options"]["include"]["names"]}
    labels = {label for row in rows for label in row["metric"]}
    return all(name in labels | OPTIONAL or name.startswith("Value") for name in shown)
