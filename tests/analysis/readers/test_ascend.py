"""Ascend profiles: public ones against the vendor's own totals, and small ones of our own."""

import json
import shutil

import pytest

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.errors import TraceError
from tests.support.tools import corpus

FOLDERS = [
    *("level0_rank0_ascend_pt", "level1_pipe_rank0_ascend_pt", "cann83_level2_rank0_ascend_pt"),
    *("old2023_l0bw_excerpt_ascend_pt", "quoted_tab_excerpt"),
]
HEADER = "Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us),"
HEADER += "aic_mac_ratio,aic_mte2_ratio,aiv_vec_ratio"
# Name, type, core, start, duration and pipes. The collective lies half beside the last product.
STEP = [
    *(("mm", "MatMulV3", "AI_CORE", 100 * n, 100, "0.85,0.95,0") for n in range(10)),
    ("add", "Add", "AI_VECTOR_CORE", 1000, 60, "0,0.7,0.1"),
    ("add", "Add", "AI_VECTOR_CORE", 1060, 20, "0,0.3,0.1"),
    ("range", "Range", "AI_VECTOR_CORE", 1080, 20, "0,0.2,0.3"),
    ("aclnnSort_SortAiCpu_Sort", "Sort", "AI_CPU", 1100, 200, "N/A,N/A,N/A"),
    ("mm", "MatMulV3", "AI_CORE", 1500, 500, "0.85,0.95,0"),
    ("hcom_allGather__1_0_1", "hcom_allGather_", "COMMUNICATION", 1500, 1000, "N/A,N/A,N/A"),
]


def table(steps=2):
    rows = [
        f"{step},{name},{kind},{core},{1764246877000000 + 2500 * step + start}.125\t,{length}.000,{pipes}"
        for step in range(steps)
        for name, kind, core, start, length, pipes in STEP
    ]
    return "\r\n".join([HEADER, *rows, ""])


def analyse(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, newline="")
    return analyze_file(tmp_path / "table.csv")


def expected(folder):
    return json.loads(corpus("ascend/expected.json").read_text())["profiles"][folder]


def ledger_microseconds(analysis):
    """Compute, exposed communication and idle time, from the ledger's shares."""
    shares, whole = analysis.ledger, analysis.costs.seconds * 1e6
    compute = sum(shares.get(part, 0) for part in ("useful", "memory_bound", "precision"))
    communication = shares.get("communication", 0)
    return compute * whole, communication * whole, (1 - compute - communication) * whole


@pytest.mark.parametrize("folder", FOLDERS)
def test_public_profiles_match_their_tables(folder):
    analysis, known = analyze_file(corpus(f"ascend/{folder}")), expected(folder)

    assert analysis.kernel_count == known["kernel_rows"]
    assert analysis.kernel_seconds * 1e6 == pytest.approx(known["duration_sum_us"], abs=0.02)
    assert analysis.kernels[0].name == known["top_op_by_name"]["value"]
    collectives = [row for row in analysis.kernel_classes if row.name == "communication"]
    assert analysis.kernel_count - sum(row.calls for row in collectives) == known["compute_rows"]
    if analysis.pipes:
        assert analysis.pipes[0].name == known["top_compute_op_by_type"]["value"]
    for step in known.get("step_trace_time", ()):
        vendor = step["computing_us"], step["communication_not_overlapped_us"], step["free_us"]
        assert ledger_microseconds(analysis) == pytest.approx(vendor, rel=0.01)
        assert ("step_trace_time.csv" in " ".join(analysis.notes)) == ("excerpt" in folder)
        assert (analysis.rank, analysis.cause) == (0, "communication")


@pytest.mark.parametrize("folder", [*FOLDERS[:2], "small_trace"])
def test_a_lone_trace_view_matches_its_own_overlap_analysis(folder):
    (path,) = corpus(f"ascend/{folder}").rglob("trace_view.json*")
    analysis, known = analyze_file(path), expected(folder)

    overlap = known["trace_view"]["overlap_analysis_us"]
    vendor = overlap["Computing"], overlap.get("Communication(Not Overlapped)", 0), overlap["Free"]
    assert ledger_microseconds(analysis) == pytest.approx(vendor, rel=0.01)
    assert analysis.kernel_count == known.get("kernel_rows", 274)
    assert analysis.ledger.get("unknown", 0) < 0.02
    assert len(analysis.ai_cpu_kernels) == (2 if folder == "small_trace" else 0)


@pytest.mark.parametrize("folder", FOLDERS[:2])
def test_every_row_of_the_table_is_traced_to_the_operator_that_launched_it(folder):
    analysis, known = analyze_file(corpus(f"ascend/{folder}")), expected(folder)

    collectives = next(row for row in analysis.operators if row.name == "HcclAllreduce")
    communication = known["duration_sum_us"] - known["compute_duration_sum_us"]
    assert collectives.device_seconds * 1e6 == pytest.approx(communication)
    assert sum(row.device_seconds for row in analysis.operators) >= analysis.kernel_seconds


def test_a_table_gives_the_ledger_the_bounds_and_the_ai_cpu(tmp_path):
    analysis = analyse(tmp_path, table())

    assert (analysis.format, analysis.steps, analysis.step_seconds) == ("ascend", 2, pytest.approx(0.0025))
    assert ledger_microseconds(analysis) == pytest.approx((1800, 500, 200))
    assert analysis.communication_overlap_ratio == 0.5
    bounds = [(use.name, use.bound, round(use.transfer_ratio, 2)) for use in analysis.pipes]
    assert bounds == [("MatMulV3", "cube", 0.95), ("Add", "transfer", 0.6), ("Range", "latency", 0.2)]
    assert [(kernel.name, kernel.calls) for kernel in analysis.ai_cpu_kernels] == [(STEP[-3][0], 2)]
    assert "11% of the compute time is on the AI CPU" in analysis.notes[-1]


def test_a_table_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    saved = "\ufeff" + table().replace("\t", "").replace(",", ";").replace(".", ",") + "Total;;;;9;9"
    assert analyse(tmp_path, saved) == analyse(tmp_path, table())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (HEADER, "no rows"),
        (
            table().replace("1764246877000100.125", "1.76425E+15"),
            "line 3: the start time 1.76425E.15 was rounded",
        ),
        (table().replace(",60.000", ",soon"), "line 12: 'soon' is not a number"),
        (table()[:-40], "line 33: a time or a count is missing"),
        ('[{"name": "process_name", "ph": "M", "args": {"name": "Ascend Hardware"}}, {"ph', "cut off"),
        ('[{"name": "Ascend Hardware", "ph": "X", "cat": "cpu_op", "ts": "noon"}]', "'noon'"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, text, complaint):
    with pytest.raises(TraceError, match=complaint):
        analyse(tmp_path, text)


def test_the_command_reads_a_folder_of_ranks_and_says_how_to_parse_a_raw_one(node):
    for rank in (1, 0):
        output = node.folder / f"runs/host_{9 - rank}_ascend_pt/ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        (output / "kernel_details.csv").write_text(table())
        (output.parent / f"profiler_info_{rank}.json").write_text("{}")

    text = node.command("analyze", "runs", "--html", "report.html").stdout
    assert text.index("host_9_ascend_pt") < text.index("host_8_ascend_pt")
    for report in (text, (node.folder / "report.html").read_text()):
        assert all(part in report for part in ("Pipes", "latency", "On the AI CPU"))

    shutil.rmtree(output)
    result = node.command("analyze", output.parent)
    assert (result.returncode, result.stderr.count("\n"), "has not been parsed" in result.stderr) == (
        2,
        1,
        True,
    )
