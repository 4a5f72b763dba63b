"""What fuzzing and re-saved files have found in the readers of recordings.

Inputs that once took quadratic time are so large here that they would outlast the suite's time limit.
"""

import json
import math

import pytest

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.ascend.tables import read_tasks
from stepwatch.analysis.readers.window_record import embed_record
from stepwatch.analysis.roofline.formulas import work_of
from stepwatch.records.job import DeviceCounters, Range, Timer, Timers, WindowRecord
from tests.analysis import loops
from tests.analysis.simulation import BASE_NS, Job, window

LONG = 1_000_000
NCU_RAW = "ID,Kernel Name,gpu__time_duration.sum,a__b\n,,ms\n0,k,2,{}\n"
NCU_GUI = "ID,0\nFunction Name,k\ngpu__time_duration.sum [ms],2\n{},1\n"
NCU_DETAILS = (
    "ID,Kernel Name,Body Item Label,Metric Name,Metric Unit,Metric Value\n0,k,,Duration,ms,2\n"
    "0,k,{},Theoretical Tensor Operations,op,1\n"
)
NSYS = "Total Time (ns),Instances,Name"
CUTLASS = "Provider: CUTLASS\nOperation: k\nBytes: {}\nRuntime: 2 ms\nMath: 4500 GFLOP/s\n"
ASCEND = "Name,Start Time(us),Duration(us){}\nk,1,2000\n"


@pytest.fixture
def analyze(tmp_path):
    def analyze(content):
        (tmp_path / "input").write_text(content if isinstance(content, str) else json.dumps(content))
        return analyze_file(tmp_path / "input")

    return analyze


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"baseline": Timers(3, 3, 0, 1e308)}, "baseline.seconds"),
        ({"baseline": Timers(3, 3, 0, 5e-324)}, "baseline.seconds"),
        ({"baseline": Timers(3, 3, 0, 1.0, Timer(-1e308, 3))}, "baseline.input.seconds"),
        ({"baseline": Timers(10**400, 3, 0, 1.0)}, "baseline.steps"),
        ({"counters": DeviceCounters(utilization=-1.0)}, "counters.utilization"),
    ],
)
def test_a_record_with_an_impossible_number_is_refused(tmp_path, fields, named):
    with pytest.raises(TraceError, match=f"record's {named} is out of range"):
        window(tmp_path, loops.healthy, **fields)


def test_a_record_with_impossible_times_is_refused(analyze):
    with pytest.raises(TraceError, match="no Unix times"):
        analyze({"traceEvents": [], "stepwatch": {"first_step": 1, "marks_ns": [1, 10**30]}})
    with pytest.raises(TraceError, match="no Unix times"):
        embed_record(b'{"traceEvents": []}', WindowRecord(1, (1, 10**400)))


def test_an_impossible_amount_of_memory_is_refused(analyze):
    event = {"ph": "i", "name": "[memory]", "ts": 1, "args": {"Total Allocated": 10**400}}
    with pytest.raises(TraceError, match="Total Allocated"):
        analyze({"traceEvents": [*Job().run(loops.healthy, 1).events, event]})


@pytest.mark.parametrize(("left", "flops"), [([4, 2], 48), ([2**40] * 13, None), ([1] * 65, None)])
def test_damaged_shapes_count_for_nothing(left, flops):
    demand = work_of("aten::mm", (json.dumps([left, [2, 3]]).encode(), b'["float", "float"]', b""))
    assert (demand and demand.flops) == flops


def test_a_vanishing_number_is_zero_and_no_divisor(analyze):
    (entry,) = analyze(CUTLASS.format("1e-300")).roofline.entries
    assert (entry.flops_per_second, entry.intensity) == (pytest.approx(4.5e12), {})


def test_an_error_that_quotes_the_file_is_one_short_line(analyze):
    record = {"first_step": 1, "marks_ns": [1, 2], "unit": "x" * 5000}
    with pytest.raises(TraceError, match=r"Invalid enum value.*stepwatch\.unit") as raised:
        analyze({"traceEvents": [], "stepwatch": record})
    assert len(str(raised.value)) < 1000
    with pytest.raises(TraceError, match=r"no kernel: \?\[2Jgone$"):
        analyze("==ERROR== \x1b[2Jgone\n")


TWO_MILLISECONDS = {
    "brackets in a value": lambda: NCU_RAW.format("(" * LONG),
    "spaces in a value": lambda: NCU_RAW.format("1" + " " * LONG + "x"),
    "spaces in a metric": lambda: NCU_GUI.format("a__" + " " * LONG + "b"),
    "a long tensor path": lambda: NCU_GUI.format("sm__ops_path_tensor_op_" + "src_a_dst_" * (LONG // 10)),
    "a long label": lambda: NCU_DETAILS.format("(" + "Src:" * (LONG // 4)),
    "a long nsys title": lambda: "x" + " (" * (LONG // 4) + ",Total Time (ms),Instances,Name\n1,2,1,k\n",
    "a long Ascend title": lambda: ASCEND.format(",x" + "_" * LONG + "y"),
    "many columns and rows": lambda: NSYS + ",x" * 20_000 + "\n" + "100,1,k\n" * 20_000,
    "a fence": lambda: f"```csv\n{ASCEND.format('')}```\n",
    "carriage returns": lambda: CUTLASS.format(1024).replace("\n", "\r"),
}


@pytest.mark.parametrize("case", TWO_MILLISECONDS)
def test_odd_tables_are_read(analyze, case):
    found = analyze(TWO_MILLISECONDS[case]())
    assert [(kernel.name, kernel.seconds) for kernel in found.kernels] == [("k", pytest.approx(0.002))]


def test_a_header_with_a_cell_beyond_the_limit_is_no_header():
    with pytest.raises(TraceError, match="no column 'Start Time"):
        read_tasks(ASCEND.format("x" * (16 * 1024**2 + 1)))


def test_a_long_name_of_a_python_call(analyze):
    events = Job().run(loops.healthy, 1).events
    call = events[0] | {"cat": "python_function", "name": "(1): " * (LONG // 5) + "\n"}
    assert analyze({"traceEvents": [*events, call]}).kernel_count == 40


def test_ranges_are_cut_at_the_edges_of_steps():
    ranges = [(-5, -1), (-5, 3), (10, 20), (15, 45), (30, 40)]
    record = WindowRecord(
        0, (0, 10_000, 20_000, 30_000), ranges=tuple(Range("gc", "gc", a * 1000, b * 1000) for a, b in ranges)
    )
    events = json.loads(embed_record(b'{"traceEvents": []}', record))["traceEvents"]
    cut = [(event["ts"], event["dur"]) for event in events if event["name"] == "gc"]
    assert cut == [(0, 3), (10, 10), (15, 5), (20, 10)]


@pytest.mark.parametrize(
    "start", ["1790000005000050.125", "1,790,000,005,000,050.125", "1.790000005000050125E+15"]
)
def test_an_ascend_start_keeps_its_nanoseconds(start):
    (task,) = read_tasks(f'Name,Start Time(us),Duration(us)\nk,"{start}",1.5\n')
    assert task.start == BASE_NS + 5_000_050_125


def ascend_trace(process, **arguments):
    names = enumerate((process, "HCCL"))
    return [
        {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 1, "dur": 5},
        *({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for pid, name in names),
        {"ph": "X", "name": "MatMul", "pid": 0, "ts": 10, "dur": 5, "args": arguments},
        {"ph": "X", "name": "hcom_allReduce", "pid": 1, "ts": 20, "dur": 5},
    ]


def test_an_ascend_trace_with_an_infinite_bandwidth(analyze):
    assert analyze(ascend_trace("Ascend Hardware", bandwidth=math.inf)).kernel_count == 2


def test_an_ascend_trace_without_its_device_does_not_pass_for_an_idle_one(analyze):
    with pytest.raises(TraceError, match="no tasks in a process named Ascend Hardware"):
        analyze(ascend_trace("renamed"))
