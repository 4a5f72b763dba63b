"""The real daemon, on a machine that lets it down."""

import contextlib
import gzip
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.agents import ask, connect, hello, judged, recorded_window, send_window, window
from tests.support.clock import SkewedClock
from tests.support.tools import require_tool
from tests.support.waiting import wait_for

YEAR = 365 * 86400


def stored(daemon, summary):
    return ask(daemon, {"type": "stored_window", "id": summary["id"]}).get("window")


def analyser_of(daemon):
    """Once it is past its imports."""

    def find():
        for child in psutil.Process(daemon.pid).children():
            with contextlib.suppress(psutil.Error):
                if "analyser_main" in " ".join(child.cmdline()) and child.nice() > os.nice(0):
                    return child
        return None

    return daemon.wait_for(find, "the analyser")


def long_trace(copies):
    head, events = recorded_window()[1].split(b'"traceEvents": [')
    filler = json.dumps({"ph": "i", "name": "filler", "pid": 1, "tid": 1, "ts": 1, "s": "t"}).encode()
    return head + b'"traceEvents": [' + (filler + b",") * copies + events


def test_an_analysis_that_runs_out_of_time_or_memory_costs_one_window(node):
    config = node.script("")
    daemon = node.serve(f"--config={config}")
    limits = ['analysis_timeout = "1ms"', 'analysis_memory = "16MiB"', ""]
    with connect(daemon, hello("train")) as connection:
        for count, limit in enumerate(limits, 1):
            config.write_text(limit)
            daemon.popen.send_signal(signal.SIGHUP)
            daemon.wait_for(lambda count=count: daemon.output.count("reloaded") == count)
            send_window(connection)
            windows = judged(daemon, "train", count)
        send_window(connection, long_trace(500_000))
        analyser = analyser_of(daemon)
        first_to_go = Path(f"/proc/{analyser.pid}/oom_score_adj").read_text()
        analyser.kill()  # as the kernel does
        windows = judged(daemon, "train", 4)
    assert [each["outcome"] for each in windows] == ["failed", "failed", "ok", "failed"]
    assert "analysis_timeout" in windows[0]["detail"] and "analysis_memory" in windows[1]["detail"]
    assert "out of memory" in windows[3]["detail"] and first_to_go == "1000\n"
    daemon.wait_for(lambda: daemon.value("stepwatch_errors_total", part="analyser") == 3)
    assert not os.listdir(node.state_dir / "incoming")


def test_kill_9_loses_no_delivered_window_and_leaves_no_process_or_half_written_file(node):
    daemon = node.serve()
    with connect(daemon, hello("train")) as connection:
        send_window(connection)
        (summary,) = judged(daemon, "train")
        before, files = stored(daemon, summary), set(node.state_dir.glob("*/**/*"))
        send_window(connection, long_trace(500_000))
        analyser_of(daemon).suspend()  # an analysis that would never end
        with connect(daemon, hello("half"), window(trace_bytes=1000)):
            daemon.wait_for(lambda: len(os.listdir(node.state_dir / "incoming")) == 2)
            children = psutil.Process(daemon.pid).children()
            daemon.popen.send_signal(signal.SIGKILL)
            daemon.popen.wait()

    def living():
        with contextlib.suppress(psutil.NoSuchProcess):
            return [child for child in children if child.is_running() and child.status() != "zombie"]
        return children

    try:
        wait_for(lambda: not living(), "the children to end", timeout=30)
    finally:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    assert node.socket.exists()  # for the successor to replace
    daemon = node.serve()
    assert stored(daemon, summary) == before
    assert daemon.wait_for(lambda: stored(daemon, {"id": 2}), "the delivered window")["trace"]
    daemon.wait_for(lambda: not os.listdir(node.state_dir / "incoming"))
    assert len(set(node.state_dir.glob("*/**/*")) - files) == 2  # its trace and its picture
    assert json.loads(gzip.decompress(Path(before["trace"]).read_bytes()))["traceEvents"]


def test_a_restart_stores_each_window_that_was_sent_before_it_once(node):
    daemon = node.serve()
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(connect(daemon, hello("llm", rank=n, world_size=4))) for n in range(4)]
        daemon.wait_for(lambda: len(daemon.status()["workloads"]) == 4)
        for rank in ranks:
            send_window(rank)
        daemon.stop()
    daemon = node.serve()
    wait_for(lambda: not os.listdir(node.state_dir / "incoming"), "the waiting windows")
    found = [stored(daemon, {"id": number}) for number in range(1, 6)]
    assert sorted(each["rank"] for each in found if each and each["trace"]) == [0, 1, 2, 3] and not found[4]


def test_a_fresh_window_survives_a_copy_of_the_state_folder_after_a_long_stop(node):
    clock = SkewedClock(node.folder, -31 * 86400)
    node.serve(env=clock.env).stop()
    daemon = node.serve()
    with connect(daemon, hello("train")) as connection:
        send_window(connection)
        (summary,) = judged(daemon, "train")
    daemon.stop()
    subprocess.run(["cp", "-r", node.state_dir, node.folder / "copy"], check=True)
    daemon = node.serve(state_dir=node.folder / "copy")
    with connect(daemon, hello("train")) as connection:
        send_window(connection)
        judged(daemon, "train")
    assert stored(daemon, summary)["trace"]


def test_values_that_an_older_agent_sends_are_not_stored(node):
    event = {"ph": "X", "cat": "cpu_op", "name": "aten::fill_", "args": {"Concrete Inputs": ["", "98765.5"]}}
    trace = recorded_window()[1].replace(
        b'"traceEvents": [', b'"traceEvents": [%s,' % json.dumps(event).encode()
    )
    daemon = node.serve()
    with connect(daemon, hello("train")) as connection:
        send_window(connection, trace)
        kept = gzip.decompress(Path(stored(daemon, judged(daemon, "train")[0])["trace"]).read_bytes())
    assert b"aten::fill_" in kept and b'"98765.5"' not in kept


def test_jumps_of_the_clock_expire_nothing_at_once(node):
    clock = SkewedClock(node.folder, 0)
    daemon = node.serve(env=clock.env)
    with connect(daemon, hello("train")) as connection:
        for count, offset in enumerate((0, YEAR, -YEAR), 1):
            clock.set(offset)
            send_window(connection)
            windows = judged(daemon, "train", count)
    assert windows[2]["closed_at"] < windows[0]["closed_at"] < windows[1]["closed_at"] - YEAR / 2
    traces = [stored(daemon, each)["trace"] for each in windows]
    assert all(traces)

    daemon.stop()
    clock.set(10 * YEAR)
    daemon = node.serve(env=clock.env)
    daemon.wait_for(lambda: daemon.value("stepwatch_stored_trace_bytes"), "the first look at the store")
    assert [stored(daemon, each)["trace"] for each in windows] == traces


def test_a_full_disk_costs_windows_only_while_it_lasts(node):
    private = [require_tool("unshare"), "--mount", "sh", "-c"]
    node.state_dir.mkdir()
    mount = f"mount -t tmpfs -o size=8m tmpfs {node.state_dir}"
    if subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    disk = node.start([*private, f"{mount} && echo mounted && exec sleep infinity"])
    disk.wait_for_output("mounted")
    enter = [require_tool("nsenter"), f"--target={disk.pid}", "--mount", f"--wd={os.getcwd()}"]
    state = Path(f"/proc/{disk.pid}/root{node.state_dir}")

    def leave_free(size):
        (state / "ballast").unlink(missing_ok=True)
        space = os.statvfs(state)
        (state / "ballast").write_bytes(bytes(space.f_bavail * space.f_frsize - size))

    daemon = node.serve(wrapper=enter)
    with connect(daemon, hello("train")) as connection:
        # For all, for nothing, for half the trace, for the trace but not its packed copy, and for all.
        rooms = (6_000_000, 0, 1_000_000, len(recorded_window()[1]) + 40_000, 6_000_000)
        for count, room in enumerate(rooms):
            leave_free(room)
            send_window(connection)
            windows = judged(daemon, "train", count + 1)
        assert [each["outcome"] for each in windows] == ["ok", "skipped", "skipped", "skipped", "ok"]
        assert all("No space" in each["detail"] for each in windows[1:4])
        assert daemon.workload()["windows_off"] != "repeated_failures"
    daemon.wait_for(lambda: daemon.value("stepwatch_errors_total", part="store"))
    assert "Traceback" not in daemon.stop()

    leave_free(0)
    daemon = node.serve(wrapper=enter)
    assert stored(daemon, windows[0])["trace"] and "stepwatch_device_up" in daemon.scrape()
    assert not list(state.glob("damaged-*")) and not os.listdir(state / "incoming")


def test_eight_ranks_send_large_traces_at_once(node):
    daemon, trace = node.serve(), long_trace(100_000)
    process = psutil.Process(daemon.pid)
    memory = process.memory_info().rss
    seen = {"memory": memory, "analysers": 0}

    def done():
        with contextlib.suppress(psutil.Error):
            analysers = sum("analyser_main" in " ".join(child.cmdline()) for child in process.children())
            seen["analysers"] = max(seen["analysers"], analysers)
        seen["memory"] = max(seen["memory"], process.memory_info().rss)
        return [each.value for each in daemon.samples("stepwatch_windows_total", outcome="ok")] == [1] * 8

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as senders:
        ranks = [stack.enter_context(connect(daemon, hello("train", rank=n, world_size=8))) for n in range(8)]
        sent = [senders.submit(send_window, rank, trace) for rank in ranks]
        daemon.wait_for(done, "eight good windows")
    assert not any(each.exception() for each in sent)
    assert seen["analysers"] == 1
    assert seen["memory"] - memory < 2 * len(trace)
    assert len(list(node.state_dir.glob("traces/*/train/rank*.gz"))) == 8
