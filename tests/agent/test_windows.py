"""Windows inside a real training process. Each script asserts for itself, and must exit cleanly."""

import signal

import pytest

from stepwatch.agent.torch_profiler import cuda_obstacle
from tests.support.forks import MOMENTS, assert_children_exit
from tests.support.scripts import BENCH, passes, start


def test_a_range_that_spans_windows_is_safe_and_memory_stays_flat(node):
    passes(
        node,
        """
        import psutil
        gc.disable()
        open_window()
        for number in range(300):
            with torch.profiler.record_function("epoch"):
                message, _, trace = result()
                assert message["outcome"] == "ok" and count(trace, "cpu_op") > 20
                assert count(trace, "user_annotation") == 0
                open_window()
            if number == 20:
                filled = psutil.Process().memory_info().rss
        assert psutil.Process().memory_info().rss - filled < 3e6
        """,
    )


def test_the_users_profiler_wins_in_every_order(node):
    passes(
        node,
        """
        from torch.profiler import profile, schedule

        def products(profiler):
            return sum(event.name == "aten::addmm" for event in profiler.events())

        # Theirs starts inside ours.
        open_window(units=50)
        with profile() as theirs:
            steps(7)
        assert products(theirs) == 7
        assert result()[0]["outcome"] == "aborted"

        # Ours is asked for inside theirs.
        with profile() as theirs:
            ask()
            steps(7)
        assert products(theirs) == 7
        assert result()[0]["detail"] == "user_profiler"

        # Ours is asked for in their wait, and again and again in their warm-up.
        with profile(schedule=schedule(wait=8, warmup=8, active=5, repeat=1)) as theirs:
            for _ in range(22):
                windows.results.clear()
                ask(units=50)
                steps()
                theirs.step()
        assert products(theirs) == 5

        # Theirs starts on another thread.
        def other_thread():
            with profile() as theirs:
                model(batch)
            found.append(products(theirs))

        for _ in range(20):
            found = []
            windows.results.clear()
            open_window(units=100, seconds=60)
            (thread := threading.Thread(target=other_thread)).start()
            while thread.is_alive():
                steps()
            assert found == [1]

        windows.results.clear()
        ask()
        assert result()[0]["outcome"] == "ok"
        """,
    )


@pytest.mark.parametrize("theirs", ["profiler.profile", "profiler_legacy.profile", "profiler.emit_itt"])
def test_torchs_older_profilers_win_too(node, theirs):
    passes(
        node,
        f"""
        import warnings
        from torch.autograd import profiler, profiler_legacy
        warnings.simplefilter("ignore", FutureWarning)
        open_window(units=50)
        with {theirs}():
            assert result()[0]["outcome"] == "aborted"
            ask()
            assert result()[0]["detail"] == "user_profiler"
        ask()
        assert result()[0]["outcome"] == "ok"
        """,
    )


def test_kineto_never_sees_teardown_set_while_we_stop(node):
    passes(
        node,
        """
        import ctypes
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        stop, seen = torch.autograd._disable_profiler, []
        torch.autograd._disable_profiler = lambda: seen.append(getenv(b"TEARDOWN_CUPTI")) or stop()
        ask()
        assert result()[0]["outcome"] == "ok"
        assert seen == [b"0"] and getenv(b"TEARDOWN_CUPTI") == b"1"
        """,
        TEARDOWN_CUPTI="1",
    )


def test_windows_are_bounded_in_time_and_size(node):
    passes(
        node,
        """
        def slow_micro_batches():
            for _ in range(10):
                time.sleep(0.02)
                model(batch).sum().backward()
            optimizer.step()

        # Long steps get a few micro-batches.
        for _ in range(12):
            slow_micro_batches()
        ask(seconds=0.2, reason="scheduled")
        _, record, _ = result(slow_micro_batches)
        assert record["unit"] in ("micro_batch", "fragment") and len(record["marks_ns"]) <= 4

        # A step that outlasts the deadline is closed at its first hook.
        steps(50)
        open_window(seconds=0.05)
        time.sleep(0.06)
        model(batch).sum().backward()
        assert windows.open is None and result()[1]["unit"] == "fragment"

        # With no hook to come, as when training has ended, the next module closes it.
        open_window(seconds=0.05)
        assert result(lambda: (time.sleep(0.01), model(batch)))[0]["outcome"] == "ok"
        assert not torch.nn.modules.module._global_forward_pre_hooks

        ask(max_trace_bytes=1000)
        message, _, trace = result()
        assert (message["outcome"], trace) == ("too_large", None)
        """,
    )


def test_a_window_waits_for_steps_and_time_after_the_last_and_for_its_own_step(node):
    passes(
        node,
        """
        ask()
        first = result()[0]
        ask()
        assert result()[0]["first_step"] >= first["first_step"] + first["units"] + 3
        ask(gap_seconds=3600)
        steps(50)
        assert windows.open is None and not windows.results
        ask(every=64, offset=5, reason="scheduled")
        assert result()[0]["first_step"] % 64 == 5
        """,
    )


def test_windows_belong_to_the_training_thread_and_end_with_it(node):
    passes(
        node,
        """
        def train():
            ask()
            _, record, trace = result()
            threads = {event["tid"] for event in trace["traceEvents"] if event.get("cat") == "cpu_op"}
            found.append(threads == {record["thread_id"]} == {threading.get_native_id()})
            open_window(units=100, seconds=60)

        found = []
        (thread := threading.Thread(target=train)).start()
        thread.join()
        assert found == [True] and windows.open is None
        result()
        ask()
        assert result()[0]["outcome"] == "ok"
        """,
    )


def test_a_window_closes_with_its_notebook_cell(node):
    output = node.train(
        """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        cell = "from bench import *; open_window(units=100, seconds=60); steps(3); assert windows.open"
        shell.run_cell(cell).raise_error()
        import bench
        assert bench.windows.open is None and bench.result()[0]["outcome"] == "ok"
        assert bench.api._recorder._report()["idle"]
        print("finished")
        """,
        env=BENCH | {"IPYTHONDIR": node.folder},
    ).finish()
    assert "finished" in output


def test_forked_workers_inherit_no_profiler(node):
    passes(
        node,
        """
        class Probe(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return torch.autograd._profiler_enabled() or not api._recorder.inert

        open_window(units=100, seconds=60)
        steps(2)
        loader = torch.utils.data.DataLoader(Probe(), None, num_workers=2, multiprocessing_context="fork")
        assert list(loader) == [False] * 4
        assert result()[0]["outcome"] == "ok"
        """,
    )


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_forked_child_exits_with_its_own_status(node, moment):
    assert_children_exit(node, moment)


def test_no_profiler_call_is_made_under_another_tool(node):
    passes(
        node,
        """
        torch.autograd._prepare_profiler = None
        ask()
        message = result()[0]
        assert (message["outcome"], message["detail"]) == ("skipped", "other_tool")
        """,
        NSYS_PROFILING_SESSION_ID="1",
    )


def test_a_trace_that_cannot_be_written_fails_only_its_window(node):
    passes(
        node,
        """
        import resource, signal, tempfile

        tempfile.tempdir = "/proc"  # read-only, even for root
        ask()
        assert result()[0]["outcome"] == "ok"

        tempfile.tempdir = os.getcwd()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # writes fail as on a full disk
        ask()
        while not windows.results:
            steps()
        message, _, trace = windows.results.popleft()
        assert message["outcome"] == "failed" or len(trace.read()) <= 4096
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not [name for name in os.listdir() if name.startswith("stepwatch-")]
        ask()
        assert result()[0]["outcome"] == "ok"
        """,
    )


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("model(batch).backward()", 1)], ids=str
)
def test_ending_inside_a_window_keeps_the_status_and_the_traceback(node, ending, status):
    output = start(node, f"open_window(units=100, seconds=60)\nsteps()\n{ending}").finish(status)
    assert ("grad can be implicitly created" in output) == (status == 1)
    assert "stepwatch/agent" not in output


def test_an_error_from_a_signal_handler_reaches_the_job_from_inside_our_code(node):
    passes(
        node,
        """
        import signal

        class Preempted(Exception):
            pass

        def preempt(*_):
            raise Preempted

        signal.signal(signal.SIGTERM, preempt)
        for name in ("_enable_profiler", "_disable_profiler"):
            real = getattr(torch.autograd, name)
            setattr(torch.autograd, name, lambda *args: (real(*args), signal.raise_signal(signal.SIGTERM))[0])
            ask()
            try:
                steps(30)
            except Preempted:
                setattr(torch.autograd, name, real)
            assert getattr(torch.autograd, name) is real, name
            steps(30)
            windows.results.clear()
            assert not torch.autograd._profiler_enabled()
        ask()
        assert result()[0]["outcome"] == "ok"
        """,
    )


def test_a_fatal_signal_inside_a_window_is_left_alone(node):
    job = start(node, "open_window(units=100, seconds=60)\nos.kill(os.getpid(), 15)\ntime.sleep(60)")
    job.finish(-signal.SIGTERM)


@pytest.mark.parametrize(
    ("cuda", "graphs", "environment", "obstacle"),
    [
        ("13.0", True, {}, None),
        ("12.10", True, {}, None),
        ("12.6", True, {}, None),
        ("12.4", True, {}, "cuda_too_old"),
        ("12.4", False, {}, None),
        ("11.8", False, {}, "cuda_too_old"),
        (None, False, {}, "unsupported_device"),
        ("13.0", False, {"TEARDOWN_CUPTI": "0"}, "teardown_disabled"),
        ("13.0", False, {"TEARDOWN_CUPTI": "1"}, None),
    ],
)
def test_where_detaching_is_unsafe_there_are_no_windows(cuda, graphs, environment, obstacle):
    assert cuda_obstacle(cuda, graphs, environment) == obstacle


def test_only_memory_that_stays_counts_as_growth(node):
    passes(
        node,
        """
        import mmap
        from stepwatch.agent import windows as module
        module.WINDOWS_TO_FILL_POOLS, module.MEMORY_GROWTH_LIMIT_BYTES = 2, 100 << 20

        def take_memory_in_a_window():
            open_window()
            taken = mmap.mmap(-1, 40 << 20)
            taken.write(bytes(len(taken)))
            result()
            return taken

        for _ in range(8):
            take_memory_in_a_window().close()
        assert windows.obstacle() is None
        kept = [take_memory_in_a_window() for _ in range(4)]
        assert windows.obstacle() == "memory_growth"
        """,
    )
