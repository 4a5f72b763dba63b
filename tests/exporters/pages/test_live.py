"""Pages, `top` and `compare`, on a real training job."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.http_clients import bearer, fetch, link_of
from tests.support.loops import set_trouble
from tests.support.processes import line_of, new_node

NAME = '<img src=x>[red]&"a/b"'


@pytest.fixture(scope="module")
def run():
    """A job that was healthy in its first window, and now waits for its input."""
    with new_node() as node:
        daemon, script = node.serve(window_interval="1h"), node.job("troubled")
        job = node.train(script, name=NAME).favour()
        (healthy, *_) = job.wait_for(daemon.good_windows, "a window")
        set_trouble(node, "input")
        # A window's ledger rests on the steps just before it, which must all be slow ones.
        job.wait_for(lambda: daemon.workload()["cause"] == "input", "the cause")
        slow = job.wait_for(
            lambda: (found := node.json("profile"))["cause"] == "input" and found, "its window"
        )
        where = line_of(script, "input line")
        yield SimpleNamespace(
            node=node, daemon=daemon, healthy=healthy["id"], slow=slow["window_id"], where=where
        )


def test_from_the_link_to_a_windows_report_and_its_trace(run, tab):
    page = tab.page
    page.goto(link_of(run.daemon))
    assert page.url == f"{run.daemon.url}/"
    expect(tab.card("Workloads")).to_contain_text(run.where)

    tab.card("Workloads").get_by_role("link", name=NAME).click()
    expect(page.locator("h1")).to_contain_text(NAME)
    expect(page.locator(".verdict")).to_contain_text(f"lost to input at {run.where}")

    expect(page.locator(".run-chart .legend")).to_contain_text("input")  # which may come with an update

    tab.card("Windows").get_by_role("link", name=f"#{run.slow}", exact=True).click()
    expect(page.locator(".verdict h2")).to_contain_text(f"lost to input at {run.where}")
    expect(page.locator(".timeline .legend")).to_contain_text("input")
    assert "aten::addmm" in tab.column("Operators", 1)
    assert page.locator("img").count() == 0
    assert not tab.overflows()

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the trace").click()
    assert run.node.json("analyze", download.value.path())["findings"][0]["where"] == run.where
    assert all(url.startswith(run.daemon.url) for url in tab.requests)


def test_a_page_asks_for_the_token_and_then_opens(run, tab):
    tab.page.goto(f"{run.daemon.url}/windows/{run.slow}")
    tab.page.get_by_label("Token").fill((run.node.state_dir / "token").read_text().strip())
    tab.page.get_by_role("button", name="Open").click()

    tab.page.wait_for_url(f"{run.daemon.url}/windows/{run.slow}")
    tab.page.locator("canvas").wait_for()
    assert "401" in tab.complaints.pop()


def test_the_api_gives_a_window_and_no_path_of_the_daemons(run):
    body = fetch(run.daemon.url, f"/api/v1/windows/{run.slow}", bearer(run.daemon)).body

    window = json.loads(body)
    assert (window["workload"], window["analysis"]["cause"], window["has_trace"]) == (NAME, "input", True)
    assert str(run.node.state_dir).encode() not in body


def test_compare_and_analyze_take_stored_windows_unless_a_file_has_that_name(run):
    comparison = run.node.json("compare", f"#{run.healthy}", run.slow, "--html", "both.html")

    assert comparison["after_cause"] == "input"
    (change,) = [change for change in comparison["causes"] if change["name"] == "input"]
    assert change["where"] == run.where and change["after_seconds"] > change["before_seconds"]
    assert (run.node.folder / "both.html").read_text().count("<canvas") == 2

    assert run.node.json("analyze", run.slow)["findings"][0]["where"] == run.where
    missing = run.node.command("compare", run.healthy, "999")
    assert (missing.returncode, missing.stderr.count("\n")) == (2, 1)
    assert "no stored window 999" in missing.stderr
    run.node.script("not a trace", f"0{run.slow}")
    assert "unknown format" in run.node.command("compare", f"0{run.slow}", run.slow).stderr


def test_top_shows_the_cause_and_the_line_once_when_piped(run):
    shown = {}

    def has_the_row():
        shown["text"] = run.node.command("top", env={"COLUMNS": 120}).stdout
        return re.search(rf"{re.escape(NAME)} +0 +training .* input \d+% {run.where}", shown["text"])

    run.daemon.wait_for(has_the_row, lambda: f"the job's row in {shown}")
    assert "\x1b" not in shown["text"]
