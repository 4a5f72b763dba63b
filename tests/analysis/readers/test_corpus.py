"""Public reports of Nsight Compute, Nsight Systems and CUTLASS, against figures worked out apart."""

import json

import pytest

from stepwatch.analysis.analyze import analyze_file
from tests.support.tools import corpus


def cases(folder):
    expected = json.loads(corpus("expected.json").read_text())
    paths = sorted(corpus(folder).iterdir())
    assert paths
    return [(path.name, analyze_file(path), expected[f"{folder}/{path.name}"]) for path in paths]


def test_nsight_compute():
    pytest.importorskip("ncu_report")
    for name, found, expected in cases("ncu"):
        best = max(found.roofline.entries, key=lambda entry: entry.flops_per_second or 0)
        read = {
            "kernel_count": found.kernel_count,
            "kernel_sum_ns": found.kernel_seconds * 1e9,
            "best_fp32_gflops": best.flops_per_second and best.flops_per_second / 1e9,
            "best_kernel_dram_gb_s": best.bytes_per_second.get("dram", 0) / 1e9,
            "best_kernel_flop_per_dram_byte": best.intensity.get("dram"),
            "best_kernel_peak_fp32_gflops": found.roofline.roofs
            and best.roofs.flops_per_second.get("fp32", 0) / 1e9,
            "best_kernel_peak_dram_gb_s": best.roofs.bytes_per_second.get("dram", 0) / 1e9,
        }
        assert found.kernels[0].name == expected.pop("top_kernel")
        tolerance = (
            0.01 if expected.pop("note", None) else 0.002
        )  # the best launch, against its kernel's mean
        for key, value in expected.items():
            assert read[key] == (value and pytest.approx(value, rel=tolerance)), (name, key)
        assert all(entry.verdict for entry in found.roofline.entries)


def test_nsight_systems():
    for name, found, expected in cases("nsys"):
        busy = {each.device: each.busy_seconds for each in found.devices} or {"0": found.busy_seconds or 0}
        top = found.kernels[0].name if found.kernels else None
        read = {
            "kernel_count": found.kernel_count,
            "kernel_sum_ns": round(found.kernel_seconds * 1e9),
            "top_kernel": top,
            "top_kernel_demangled": top,
            "gpu_busy_union_ns_by_device": {device: round(seconds * 1e9) for device, seconds in busy.items()},
            "top_range": found.sections and found.sections[0].name,
            "top_call": found.operators and found.operators[0].name,
            "calls": sum(row.calls for row in found.operators),
            "total_ns": round(sum(row.cpu_seconds for row in found.operators) * 1e9),
        }
        expected = {key: value for key, value in expected.items() if key not in ("rows", "top_kernel_short")}
        assert {key: read[key] for key in expected} == expected, name
        if "memcpy_bound" in name:
            assert [each.cause for each in found.devices] == ["transfer", "transfer"]


def test_cutlass():
    for name, found, expected in cases("cutlass"):
        best = max(found.kernels, key=lambda kernel: kernel.flops_per_second)
        read = {
            "rows_with_result": found.kernel_count,
            "runtime_sum_ms": found.kernel_seconds * 1e3,
            "best_gflops": best.flops_per_second / 1e9,
            "best_operation": best.name,
        }
        failed = expected.pop("rows") - found.kernel_count
        assert read == pytest.approx(expected), name
        assert any(f"left out: {failed}" in note for note in found.notes) == bool(failed)
