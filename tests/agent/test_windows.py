"""Windows inside a real training process."""

import ctypes
import gc
import inspect
import mmap
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import warnings

import psutil
import pytest
import torch
from torch.profiler import profile, schedule

from stepwatch.agent.process.frames import outwards
from stepwatch.agent.windows import controller, growth, window
from tests.support.forks import MOMENTS, assert_children_exit
from tests.support.in_job import Loop, count, in_job, stuck_in_native_code
from tests.support.waiting import wait_for


def products(profiler):
    return sum(event.name == "aten::addmm" for event in profiler.events())


@in_job
def test_a_range_that_spans_windows_is_safe_and_memory_stays_flat(loop):
    gc.disable()
    loop.open_window(units=3)
    for number in range(300):
        with torch.profiler.record_function("epoch"):
            message, _, trace = loop.result()
            assert message["outcome"] == "ok" and count(trace, "cpu_op") > 20
            assert count(trace, "user_annotation") == 0
            loop.open_window(units=3)
        if number == 20:
            filled = psutil.Process().memory_info().rss
    assert psutil.Process().memory_info().rss - filled < 3e6


@in_job
def test_no_window_opens_inside_an_operator_that_began_in_another(loop):
    class InnerLoop(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            with torch.enable_grad():
                loop.result()
                loop.ask()
                loop.steps(20)
            assert loop.windows.open is None and not loop.windows.results
            return value + 1

    native_apply = super(torch.autograd.Function, InnerLoop).apply  # torch 2.16 has no other
    for apply in (InnerLoop.apply, native_apply) * 10:
        loop.open_window(units=3)
        apply(loop.batch)


@in_job
def test_no_window_closes_while_the_profiler_asks_a_tensor_for_its_device(loop):
    class Slow(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            if operator is not torch.ops.prim.device.default:
                return loop.batch
            loop.overrun_window()
            time.sleep(0.05)
            still_open.append(torch.autograd._profiler_enabled())
            return torch.device("cpu")

    still_open = []
    slow = torch.Tensor._make_wrapper_subclass(Slow, (2,), dispatch_device=True)
    loop.open_window(units=100, seconds=60, shapes=True)
    still_open.clear()
    slow + slow
    assert still_open[0] and loop.result()[0]["outcome"] == "ok"


@in_job
def test_the_users_profiler_wins_in_every_order(loop):
    # Theirs starts inside ours.
    loop.open_window()
    with profile() as theirs:
        loop.steps(7)
    assert products(theirs) == 7
    assert loop.result()[0]["outcome"] == "aborted"

    # Ours is asked for inside theirs.
    with profile() as theirs:
        loop.ask()
        loop.steps(7)
    assert products(theirs) == 7
    assert loop.result()[0]["detail"] == "user_profiler"

    # Ours is asked for in their wait, and again and again in their warm-up.
    with profile(schedule=schedule(wait=8, warmup=8, active=5, repeat=1)) as theirs:
        for _ in range(22):
            loop.windows.results.clear()
            loop.ask(units=50)
            loop.steps()
            theirs.step()
    assert products(theirs) == 5

    # Theirs starts on another thread, while this one steps or waits for it.
    def other_thread():
        with profile() as theirs:
            loop.model(loop.batch)
        found.append(products(theirs))

    for number in range(20):
        found = []
        loop.open_window()
        (thread := threading.Thread(target=other_thread)).start()
        while thread.is_alive():
            loop.steps() if number % 2 else thread.join()
        assert found == [1]
    assert loop.outcome() == "ok"


@in_job(quiet=False)
def test_the_users_profiler_is_whole_though_the_main_thread_cannot_close_ours(loop):
    controller.YIELD_SECONDS = 0.05
    found = []

    def other_thread():
        with profile() as theirs:
            loop.model(loop.batch)
        found.append(products(theirs))

    loop.open_window()
    stuck_in_native_code(during=other_thread)
    assert loop.result()[0]["outcome"] == "aborted" and found == [1]
    assert count(loop.window(operators=True)[2], "cpu_op") > 20


@in_job
def test_a_job_that_hangs_in_a_window_is_reported_as_one_that_hangs_outside(loop):
    reports = []

    def while_it_hangs():
        controller.GRACE_SECONDS = 3600
        wait_for(lambda: (wall := loop.report()["wall"])["clock"] - wall["settled"] > 1)
        reports.append(loop.report())
        controller.GRACE_SECONDS = 0.5
        reports.append(loop.report())

    loop.open_window()
    stuck_in_native_code(during=while_it_hangs)
    paused, hung = reports
    assert all(report["window_open"] and "groups" in report for report in reports)
    assert paused["wall"]["settled"] < paused["wall"]["clock"]
    assert hung["wall"]["settled"] == hung["wall"]["clock"]


@pytest.mark.parametrize("theirs", ["profiler.profile", "profiler_legacy.profile", "profiler.emit_itt"])
@in_job
def test_torchs_older_profilers_win_too(loop, theirs):
    warnings.simplefilter("ignore", FutureWarning)
    module, name = theirs.split(".")
    start = getattr(__import__(f"torch.autograd.{module}", fromlist=[name]), name)
    loop.open_window()
    with start():
        assert loop.result()[0]["outcome"] == "aborted"
        assert loop.outcome() == "user_profiler"
    assert loop.outcome() == "ok"


@in_job
def test_long_steps_get_a_few_micro_batches_or_a_fragment(loop):
    def slow_micro_batches():
        for _ in range(10):
            time.sleep(0.02)
            loop.backward()
        loop.optimizer.step()

    for _ in range(12):
        slow_micro_batches()
    _, record, _ = loop.window(slow_micro_batches, seconds=0.2, reason="scheduled")
    assert record["unit"] in ("micro_batch", "fragment") and len(record["marks_ns"]) <= 4

    loop.steps(50)
    loop.open_window(seconds=0.05)
    assert loop.result(lambda: loop.model(loop.batch))[1]["unit"] == "fragment"


@in_job
def test_a_trace_over_the_limit_is_not_sent(loop):
    message, _, trace = loop.window(max_trace_bytes=1000)
    assert (message["outcome"], trace) == ("too_large", None)


@in_job
def test_a_window_ends_when_its_events_fill_their_memory(loop):
    for _ in range(3):  # the later ones reuse the heap that the first has left free
        loop.open_window(seconds=60, max_event_bytes=4 << 20)
        _, record, trace = loop.result(lambda: loop.batch.add(1))
        assert record["unit"] == "fragment" and 5_000 < count(trace, "cpu_op") < 60_000


def window_at_usual_pace(loop, step, **options):
    window.UNUSUAL_UNIT = 100  # or a stall of the machine would make a step pass for something else
    for _ in range(50):
        step()
    loop.agent.timers.restart_baseline()
    step()
    return loop.window(step, seconds=60, **options)


@in_job
def test_a_steps_own_memory_does_not_cut_its_window_short(loop):
    def step():
        activations = []
        for _ in range(20):
            activations.append(torch.ones(1 << 18))
            time.sleep(0.005)
        del activations
        loop.steps()

    message, record, _ = window_at_usual_pace(loop, step, max_event_bytes=4 << 20)
    assert (message["outcome"], record["unit"], message["units"]) == ("ok", "step", 3)


@in_job
def test_memory_that_the_job_keeps_from_step_to_step_does_not_cut_its_window_short(loop):
    kept = []

    def step():
        if loop.windows.open:
            kept.append(b"x" * (2 << 20))
        time.sleep(0.03)
        loop.steps()

    message, record, _ = window_at_usual_pace(loop, step, units=7, max_event_bytes=8 << 20)
    assert (message["outcome"], record["unit"], message["units"]) == ("ok", "step", 7)


@in_job
def test_a_window_waits_for_steps_and_time_after_the_last_and_for_its_own_step(loop):
    first = loop.window()[0]
    assert loop.window()[0]["first_step"] >= first["first_step"] + first["units"] + 3
    loop.ask(gap_seconds=3600)
    loop.steps(50)
    assert loop.windows.open is None and not loop.windows.results
    assert loop.window(every=64, offset=5, reason="scheduled")[0]["first_step"] % 64 == 5


@in_job
def test_the_alarms_signal_is_left_to_a_job_that_uses_it(loop):
    assert loop.outcome() == "ok" and signal.getsignal(signal.SIGURG) == signal.SIG_DFL
    rings = []
    loop.open_window()
    signal.signal(signal.SIGURG, lambda *_: rings.append(1))
    assert not torch.autograd._profiler_enabled()
    assert loop.outcome() == "signal_in_use"
    signal.signal(signal.SIGURG, signal.SIG_DFL)
    assert loop.outcome() == "ok"
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGURG, libc.getpid)  # as a native library would
    assert loop.outcome() == "signal_in_use" and not rings


def open_a_window_in_a_cell():
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    loop = shell.user_ns["loop"] = Loop()
    shell.run_cell("loop.open_window(); loop.steps(3); assert loop.windows.open").raise_error()
    assert loop.windows.open is None and loop.result()[0]["outcome"] == "ok"
    assert loop.report()["idle"]


def test_a_window_closes_with_its_notebook_cell(node):
    node.run(open_a_window_in_a_cell, env={"IPYTHONDIR": node.folder}).finish()


class Probe(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.autograd._profiler_enabled()


@in_job
def test_forked_workers_inherit_no_profiler(loop):
    loop.open_window()
    loop.steps(2)
    loader = torch.utils.data.DataLoader(Probe(), None, num_workers=2, multiprocessing_context="fork")
    assert list(loader) == [False] * 4
    assert loop.result()[0]["outcome"] == "ok"


@in_job
def test_a_child_of_a_fork_that_no_hook_saw_records_nothing(loop):
    loop.open_window()
    if (child := sys.modules["posix"].fork()) == 0:
        before = psutil.Process().memory_info().rss
        for _ in range(200_000):
            loop.batch.view(-1)
        os._exit(psutil.Process().memory_info().rss - before > 20e6)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("moment", MOMENTS)
@in_job
def test_a_forked_child_exits_with_its_own_status(loop, moment):
    assert_children_exit(loop, moment)


@in_job(NSYS_PROFILING_SESSION_ID="1")
def test_no_profiler_call_is_made_under_another_tool(loop):
    torch.autograd._prepare_profiler = sys.exit
    assert loop.outcome() == "other_tool"


@in_job
def test_a_trace_that_cannot_be_written_fails_only_its_window(loop):
    tempfile.tempdir = "/proc"  # read-only, even for root
    assert loop.outcome() == "ok"

    tempfile.tempdir = os.getcwd()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # writes fail as on a full disk
    loop.ask()
    while not loop.windows.results:
        loop.steps()
    message, _, trace = loop.windows.results.popleft()
    assert message["outcome"] == "failed" or len(trace.read()) <= 4096
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [name for name in os.listdir() if name.startswith("stepwatch-")]
    assert loop.outcome() == "ok"


def end_inside_a_window(ending):
    loop = Loop()
    loop.open_window()
    loop.steps()
    if ending == "exit":
        sys.exit(3)
    elif ending == "error":
        loop.model(loop.batch).backward()
    elif ending == "signal":
        os.kill(os.getpid(), signal.SIGTERM)
        signal.pause()


@pytest.mark.parametrize(
    ("ending", "status"), [("return", 0), ("exit", 3), ("error", 1), ("signal", -signal.SIGTERM)]
)
def test_ending_inside_a_window_keeps_the_status_and_the_traceback(node, ending, status):
    output = node.run(end_inside_a_window, ending).finish(status)
    assert ("grad can be implicitly created" in output) == (status == 1)
    assert "stepwatch" not in output.replace(os.getcwd(), "")


class Preempted(TimeoutError):
    pass


def is_the_agents(frame):
    return "/stepwatch/agent/" in frame.f_code.co_filename


def is_threadings_for_the_agent(frame):
    """Its locks are taken in Python, where an error can leave them held."""
    callers = (each for each in outwards(frame) if each.f_code.co_filename != threading.__file__)
    return frame.f_code.co_filename == threading.__file__ and is_the_agents(next(callers))


@pytest.mark.parametrize(("whose", "stride", "fewest"), [("agent", 7, 200), ("threading", 1, 1)])
@in_job(quiet=False)
def test_an_error_from_a_signal_handler_reaches_the_job_from_every_call_that_a_window_makes(
    loop, whose, stride, fewest
):
    counts = is_the_agents if whose == "agent" else is_threadings_for_the_agent

    def preempt(*_):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise Preempted("a private message")

    def interrupt(frame, event, _argument):
        nonlocal calls_left
        # Closing a generator counts as a call, but runs no bytecode and so no handler.
        resumes = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR
        if event in ("call", "c_return") and counts(frame) and not resumes:
            calls_left -= 1
            if not calls_left:
                sys.setprofile(None)
                preempt(signal.SIGTERM, frame)

    loop.window()
    for place in range(1, 100_000, stride):
        signal.signal(signal.SIGTERM, preempt)
        calls_left, reached = place, False
        loop.steps(8)
        loop.windows.results.clear()
        loop.ask(units=1)
        try:
            sys.setprofile(interrupt)
            loop.steps(2)
            sys.setprofile(None)
        except Preempted:
            reached = True
        assert reached == (calls_left <= 0), place
        # Whatever was cut short, the daemon gets an answer to its request.
        message = loop.result()[0]
        while loop.windows.open is not None:
            loop.steps()
        assert not torch.autograd._profiler_enabled() and loop.agent.on, place
        assert "private" not in str([message, *loop.windows.results])
        if not reached:
            break
    assert place > fewest and loop.outcome() == "ok"


@in_job
def test_only_memory_that_stays_counts_as_growth(loop):
    growth.WINDOWS_TO_FILL_POOLS, controller.MEMORY_GROWTH_LIMIT_BYTES = 2, 100 << 20

    def take_memory_in_a_window():
        loop.open_window(max_event_bytes=1 << 30)
        taken = mmap.mmap(-1, 40 << 20, flags=mmap.MAP_PRIVATE)
        taken.write(bytes(len(taken)))
        loop.result()
        return taken

    for _ in range(8):
        take_memory_in_a_window().close()
    assert loop.windows.obstacle() is None
    kept = [take_memory_in_a_window() for _ in range(4)]
    assert loop.windows.obstacle() == "memory_growth" and kept


@in_job
def test_a_window_tells_how_long_a_steady_step_is(loop):
    loop.steps(20)
    _, record, _ = loop.window()
    assert 0 < record["steady_step_seconds"] < record["baseline"]["seconds"]


@in_job
def test_a_triggered_window_measures_the_steps_since_the_slowdown_alone(loop):
    loop.steps(100)
    slowed_at = loop.report()["steps"]
    message, record, _ = loop.window(reason="triggered")
    assert record["baseline"]["steps"] == message["first_step"] - slowed_at >= 8
