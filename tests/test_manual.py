"""Follows the manual's recipes, as a newcomer would."""

import json
import re
import shutil

from tests.analysis.simulation import write_window
from tests.support.processes import line_of
from tests.support.tools import ROOT

EXTENDING = (ROOT / "docs" / "extending.md").read_text()


def follow(node, heading, table, opening):
    """Gives the environment of a copy of the source, with the recipe's module and line added."""
    copy = node.folder / "copy"
    shutil.copytree(ROOT / "stepwatch", copy / "stepwatch")
    recipe = EXTENDING.partition(f"\n## {heading}\n")[2]
    path, module, line = re.search(
        r"Save it as `(.*?)`:\s+```python\n(.*?)```\s+Then add `(.*?)`", recipe, re.S
    ).groups()
    (copy / path).write_text(module)
    (copy / table).write_text((copy / table).read_text().replace(opening, f"{opening}\n{line}", 1))
    return {"PYTHONPATH": copy}


def test_a_cause_is_one_module_and_one_line(node):
    extended = follow(node, "A cause", "stepwatch/records/analysis.py", "CauseName = Literal[")

    def logs(job):
        job.model()
        job.synchronize(19)
        with job.range("logging"):
            job.python(40_000, 20)

    write_window(node.folder / "trace.json", logs)
    assert node.json("analyze", "trace.json")["cause"] == "host_code"
    (finding,) = node.json("analyze", "trace.json", "--html=page.html", env=extended)["findings"]
    assert (finding["cause"], finding["where"]) == ("logs", "train.py:20")
    assert ".tone-logs" in (page := (node.folder / "page.html").read_text()) and "writing logs" in page
    node.command("generate", "--out=out", env=extended)
    assert "logs|input" in (node.folder / "out" / "rules.yml").read_text()
    assert "#5b8c85" in json.dumps((node.folder / "out/dashboards/stepwatch-workload.json").read_text())


def test_a_reader_is_one_module_and_one_line(node):
    table, opening = "stepwatch/analysis/readers/__init__.py", "tuple[tuple[str, bytes], ...] = ("
    extended = follow(node, "A reader", table, opening)
    node.script("kernel list\n" + "".join(f"{n * 100} {n * 100 + 90} gemm\n" for n in range(50)), "good")
    node.script("kernel list\nsoon", "bad")

    analysis = node.json("analyze", "good", env=extended)
    assert (analysis["format"], analysis["kernel_count"]) == ("kernel_list", 50)
    assert round(analysis["ledger"]["useful"], 1) == 0.9
    assert "line 2 is not" in node.command("analyze", "bad", env=extended).stderr


def test_the_tutorials_loader_is_found_and_mended(node):
    daemon, script = node.serve(), ROOT / "examples" / "tutorial" / "train.py"
    slow = node.train(script, name="slow").favour()
    slow.wait_for(lambda: daemon.workload("slow").get("cause") == "input", "the verdict")
    where = line_of(script, "time.sleep")
    slow.wait_for(lambda: f"at {where} in" in node.command("status").stdout, "the line")
    assert f"at {where} in" in (ROOT / "docs" / "tutorial.md").read_text()
    slow.kill()

    mended = node.train(script, "--workers", 8, name="mended").favour()
    mended.wait_for(lambda: daemon.workload("mended").get("cause") == "none", "a healthy verdict")
