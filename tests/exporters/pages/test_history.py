"""Pages of runs and windows that an earlier daemon stored."""

import contextlib
import time
import zlib

from playwright.sync_api import expect

from stepwatch.daemon.store.windows import Store, chart_path
from stepwatch.daemon.web.pages import WINDOWS_ON_A_PAGE
from tests.analysis import loops
from tests.analysis.simulation import window
from tests.exporters.pages.made_up_runs import night, store_run
from tests.support.hardware.nvml_double import NvmlDouble, h100
from tests.support.http_clients import link_of
from tests.support.stored_windows import stored
from tests.support.waiting import wait_for


def look_at_stored_runs(tab):
    page, canvas, tip = tab.page, tab.page.locator("canvas"), tab.page.locator(".tip")
    assert tab.column("Recent runs", 3) == ["failed OutOfMemoryError model.py:88"] * 2
    tab.card("Recent runs").get_by_role("link", name="llama-finetune").last.click()
    expect(page.locator("output")).to_have_text("3 d of 3 d")
    canvas.hover()
    expect(tip).to_contain_text("for 10 min")

    with page.expect_response(lambda response: "/minutes" in response.url):
        canvas.dblclick()
    expect(page.locator("output")).to_have_text("36 min of 3 d")
    wait_for(lambda: canvas.hover() or "for 60 s" in tip.inner_text(), "the finer rows")

    with page.expect_download() as download:
        page.get_by_role("link", name="Save").click()
    assert "failed with OutOfMemoryError" in download.value.path().read_text()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".verdict h2")).to_have_text(
        f"It takes {200_000 / night().summary.steps - 1:.1%} more time"
    )


def test_history_is_paged_and_copes_with_failed_windows_and_dropped_traces(node, tab):
    analysis = window(node.folder, loops.slow_loader)
    with contextlib.closing(Store(node.state_dir)) as store:
        store.add(stored("failed", "the <b>reason</b>"))
        for _ in range(WINDOWS_ON_A_PAGE):
            store.add(stored(analysis=analysis))
        hour = time.time() // 3600 * 3600
        store_run(store, night(), "aaaa", hour - 4 * 86400, repeats=9)
        store_run(store, night(steps=200_000), "bbbb", hour - 86400)
    double = NvmlDouble(node.folder, [h100(), h100()])
    daemon, page = node.serve(env=double.env), tab.page

    page.goto(link_of(daemon))
    expect(tab.card("Devices").locator("tbody tr").first).to_contain_text("20 GiB of 80 GiB")
    double.lose(1)
    tab.card("Devices").get_by_text("down").wait_for()  # with no reload

    look_at_stored_runs(tab)
    page.get_by_role("link", name="Stepwatch").click()
    tab.card("Earlier workloads").get_by_role("link", name="..").click()
    expect(tab.card("Windows").locator("tbody tr")).to_have_count(WINDOWS_ON_A_PAGE)
    page.get_by_role("link", name="Older windows").click()
    expect(tab.card("Windows").locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="#1").click()
    expect(page.locator(".verdict")).to_contain_text("It failed (the <b>reason</b>). The daemon's log")

    page.goto(f"{daemon.url}/windows/2")
    expect(page.locator(".verdict h2")).to_contain_text("input at train.py:20")
    expect(page.locator(".notice")).to_contain_text("no longer kept")
    assert page.get_by_role("link", name="Download the trace").count() == 0

    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".verdict h2").first).to_have_text("The time is about the same")

    result = node.command("compare", "1", "2")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "#1 has no analysis" in result.stderr


def test_a_picture_counts_towards_the_quota_and_goes_with_its_trace(tmp_path):
    with contextlib.closing(Store(tmp_path / "state")) as store:
        trace, packed = store.scratch_folder() / "trace.json.gz", zlib.compress(b"{}")
        trace.write_bytes(bytes(100))
        chart_path(trace).write_bytes(packed)
        kept = store.add(stored(trace=str(trace)))

        assert store.enforce_quota(1000) == 100 + len(packed)
        assert store.picture(kept) == b"{}"
        assert store.enforce_quota(100) == 0
        assert not [path for path in (tmp_path / "state/traces").rglob("*") if path.is_file()]
