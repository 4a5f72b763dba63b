"""Each CSV reader, on files as people save them."""

import csv
import gzip
import io
import re

import pytest

from stepwatch.analysis.errors import TraceError

FFMA = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum.per_cycle_elapsed"
CLOCK = "smsp__cycles_elapsed.avg.per_second"
KERNEL = "void scale<float, 4>(int, float *)"
# In each, the one kernel takes 1.2345 ms.
TABLES = {
    "ncu details": [
        ["ID", "Kernel Name", "CC", "Section Name", "Metric Name", "Metric Unit", "Metric Value"],
        ["0", KERNEL, "8.6", "Speed Of Light", "Duration", "us", 1234.5],
        ["0", KERNEL, "8.6", "Speed Of Light", "SM Frequency", "Ghz", 1.125],
        [
            "0",
            KERNEL,
            "8.6",
            "Roofline",
            "Predicated-On FFMA Thread Instructions Executed Per Cycle",
            "inst/cycle",
            2000,
        ],
    ],
    "ncu raw": [
        ["ID", "Kernel Name", "CC", "gpu__time_duration.sum", CLOCK, FFMA],
        ["", "", "", "usecond", "cycle/nsecond", "inst/cycle"],
        ["0", KERNEL, "8.6", 1234.5, 1.125, 2000],
    ],
    "ncu gui": [
        ["ID", "0"],
        ["Function Name", KERNEL],
        ["gpu__time_duration.sum [ms]", 1.2345],
        [f"{CLOCK} [Mhz]", 1125],
        [f"{FFMA} [inst/cycle]", "2000 {4}"],
    ],
    "nsys summary": [["Time (%)", "Total Time (ns)", "Instances", "Name"], [99.5, 1234500, 1, KERNEL]],
    "nsys trace": [
        ["Start (ms)", "Duration (us)", "Bytes (MB)", "Device", "Strm", "Name"],
        [1.125, 1234.5, "", "NVIDIA A10 (0)", 7, KERNEL],
        [3.5, 100, 2.125, "NVIDIA A10 (0)", 7, "[CUDA memcpy Host-to-Device]"],
    ],
    "cutlass": [
        ["Problem", "Provider", "Operation", "m", "n", "k", "A", "Bytes", "Runtime", "GFLOPs"],
        [1, "CUTLASS", KERNEL, 1024, 1024, 1024, "f16:row", 6291456, 1.2345, 4500],
        [2, "CUTLASS", KERNEL, 8, 8, 8, "f16:row", 384, 0, ""],
    ],
}


def saved(rows, delimiter=",", number=str, ending="\n"):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending)
    writer.writerows([cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows)
    return text.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "byte order mark and CRLF": lambda rows: saved(rows, ending="\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": lambda rows: saved(rows, "\t").encode("utf-16"),
    "gzip": lambda rows: gzip.compress(saved(rows).encode()),
    "thousands": lambda rows: saved(rows, number="{:,}".format),
    "semicolons and decimal commas": lambda rows: saved(rows, ";", german),
    "quoted decimal commas": lambda rows: saved(rows, ",", german),
    "French": lambda rows: saved(rows, ";", lambda number: german(number).replace(".", "\u202f")),
    "lines above": lambda rows: 'sep=;\nloss "1,5\n\n' + "epoch done\n" * 10_000 + saved(rows, ";"),
    "blank rows": lambda rows: saved([part for row in rows for part in (row, [], [""] * len(row))]),
    "an empty first column": lambda rows: saved([["", *row] for row in rows]),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_clean_table(analyze, name):
    [kernel] = analyze(saved(TABLES[name])).kernels
    assert (kernel.name, kernel.calls, kernel.seconds) == (KERNEL, 1, pytest.approx(1.2345e-3))
    assert kernel.flops_per_second == (None if "nsys" in name else pytest.approx(4.5e12))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TABLES)
def test_other_forms_give_the_same_result(analyze, name, form):
    assert analyze(FORMS[form](TABLES[name])) == analyze(saved(TABLES[name]))


@pytest.mark.parametrize("name", ["ncu details", "ncu raw", "nsys summary", "cutlass"])
def test_appended_files_add_up(analyze, name):
    assert analyze(saved(TABLES[name]) * 2).kernel_count == 2


def one_duration(unit, value):
    return saved([["ID", "Kernel Name", "gpu__time_duration.sum"], ["", "", unit], ["0", KERNEL, value]])


def test_a_number_that_reads_two_ways_is_not_guessed(analyze):
    with pytest.raises(TraceError, match=re.escape("line 3: '431.648' may be 431.648 or 431648")):
        analyze(one_duration("us", "431.648"))
    assert analyze(one_duration("ns", "431.648")).kernel_seconds == pytest.approx(431648e-9)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (one_duration("us", "fast"), "line 3: 'fast' is not a number"),
        (one_duration("", "12"), "no unit of time"),
        (one_duration("us", "n/a"), "no durations.*ncu --profile-from-start off"),
        (one_duration("us", "1e400"), "too large to be real"),
        (saved(TABLES["ncu details"])[:-120], "cut off"),
        (saved(TABLES["ncu raw"][:2]), "no kernels"),
        ("==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - no permission\n", "no kernel: ERR_NVGPUCTRPERM"),
        ("==PROF== Connected\n  Duration  us  12\n", "add --csv"),
        (saved(TABLES["nsys summary"][:1]), "no rows"),
        (saved(TABLES["nsys summary"][:1]) + "99,5,1234500,1,scale\n", "line 2 has more cells"),
        (saved(TABLES["nsys summary"][:1]) + "99.5,123", "line 2 is cut off"),
        (saved(TABLES["nsys summary"][:1]) + "99.5,-1,1,scale\n", "negative"),
        (saved(TABLES["cutlass"][::2]), "no result with a runtime"),
    ],
)
def test_bad_input_names_its_cause(analyze, content, cause):
    with pytest.raises(TraceError, match=cause):
        analyze(content)


def test_several_reports_of_nsys_stats_are_read_together(analyze):
    reports = [
        [
            ["Time (%)", "Total Time (ns)", "Instances", "Style", "Range"],
            [100, 5000, 2, "PushPop", "forward"],
        ],
        [["Time (%)", "Total Time (ns)", "Num Calls", "Name"], [100, 700, 3, "cudaMalloc"]],
        TABLES["nsys summary"],
        [["Time (%)", "Total Time (ns)", "Count", "Operation"], [100, 900, 4, "[CUDA memset]"]],
        [["Total (MB)", "Count", "Avg (MB)", "Operation"], [1.5, 4, 0.375, "[CUDA memset]"]],
    ]
    found = analyze(
        "".join(f"Processing [a.sqlite] with [report.py]...\n{saved(rows)}\n" for rows in reports)
    )
    assert [(row.name, row.calls) for row in (*found.sections, *found.operators, *found.kernel_classes)] == [
        ("forward", 2),
        ("cudaMalloc", 3),
        ("other", 1),
        ("copy", 4),
    ]
    assert found.kernel_count == 1
