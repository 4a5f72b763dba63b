"""Nsight Compute's roofline, on four kernels recorded on an H200."""

import sys
from pathlib import Path

import pytest

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.ncu.launch import DURATION, Launch

RECORDINGS = Path(__file__).parent / "recordings"


@pytest.mark.parametrize("layout", ["raw", "raw-base-units", "details"])
def test_each_layout_gives_the_same_roofline(layout):
    found = analyze_file(RECORDINGS / f"roofline.{layout}.csv.gz")
    fp32, bf16, addition, softmax = found.roofline.entries
    assert [kernel.flops_per_second for kernel in found.kernels[:2]] == pytest.approx(
        [51.4e12, 786e12], rel=0.01
    )
    assert [kernel.dram_bytes_per_second for kernel in found.kernels[2:]] == pytest.approx(
        [3950e9, 2101e9], rel=0.01
    )
    assert [(entry.arithmetic, entry.bound) for entry in (fp32, bf16, addition)] == [
        ("fp32", "compute"),
        ("tensor_bf16", "compute"),
        ("fp32", "memory"),
    ]
    # Nsight Compute's own percentages of the peak.
    assert [entry.roof_ratio for entry in (bf16, addition, softmax)] == pytest.approx(
        [0.904, 0.859, 0.437], abs=0.005
    )
    assert addition.intensity["dram"] == pytest.approx(1.04e12 / 3950e9, rel=0.02)
    assert softmax.occupancy_ratio == pytest.approx(0.934, abs=0.001)
    assert "Memory-bound" in addition.verdict and "Limited by the SMs" in softmax.verdict
    assert set(bf16.intensity) == set(found.roofline.roofs.bytes_per_second) == {"l1", "l2", "dram"}
    assert {"fp64", "fp32", "fp16", "tensor_bf16"} <= set(found.roofline.roofs.flops_per_second)
    assert found.roofline.bytes_source == "measured" and not any("ncu " in note for note in found.notes)


def test_nested_tensor_counters_are_not_added_up():
    counts = {
        "src_fp16": 100,
        "src_fp16_dst_fp32_sparsity_off": 70,
        "op_hgmma_src_fp16_sparsity_off": 50,
        "op_hmma_src_fp16_dst_fp32_sparsity_off": 20,
        "op_hmma_src_fp16_dst_fp16_sparsity_on": 30,
    }
    metrics = {f"sm__ops_path_tensor_{name}.sum": count for name, count in counts.items()}
    found = Launch("k", metrics={DURATION: 1.0, **metrics}).arithmetic()
    assert found == {"tensor_fp16": (70, None), "tensor_sparse_fp16": (30, None)}


def test_missing_metrics_get_a_command_on_one_line(node):
    path = node.script(
        "ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,scale,Duration,us,12\n", "k.csv"
    )
    result = node.command("analyze", path)
    [command] = [line for line in result.stdout.splitlines() if "--set roofline" in line]
    assert command.split()[0].startswith("STEPWATCH_HANDOVER=") and command.endswith("COMMAND")


def test_a_report_without_the_library_says_what_to_do(analyze, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    with pytest.raises(TraceError, match=r"pip install ncu-report.*ncu --import"):
        analyze(b"NVR\0\2\0\0\0")


def test_a_damaged_report_exits_with_one_line(node):
    pytest.importorskip("ncu_report")
    (node.folder / "k.ncu-rep").write_bytes(b"NVR\0\2\0\0\0\x08\x07\xb9\0\0\0" + bytes(range(100)))
    result = node.command("analyze", "k.ncu-rep")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
