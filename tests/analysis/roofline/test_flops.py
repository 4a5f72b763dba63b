"""FLOPs from shapes, against torch's own counter and against simulated devices."""

from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.roofline.model import under_roofs
from stepwatch.analysis.vendors.nvidia import ncu_command
from stepwatch.records.analysis import Roofs
from tests.analysis.roofline.loops import PRODUCT_FLOPS, PRODUCTS, SIZE, operator, products_and_additions
from tests.analysis.simulation import CUDA, FP32_GEMM, timers_of, window
from tests.support.tools import corpus

H100 = replace(CUDA, device_name="NVIDIA H100 80GB HBM3")
SQUARES = [SIZE, SIZE], [SIZE, SIZE]


def profiled(folder: Path, step):
    with torch.profiler.profile(record_shapes=True) as profile:
        step()
        for _ in range(20):  # a shorter trace is not judged
            torch.empty(1)
    profile.export_chrome_trace(str(folder / "trace.json"))
    return analyze_file(folder / "trace.json")


def by_torch(step):
    with FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


def transformer():
    return nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True), torch.randn(2, 24, 64)


MODELS = {
    "transformer": transformer,
    "strides, padding and dilation": lambda: (
        nn.Sequential(
            nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 4, (3, 1), (1, 2), dilation=2)
        ),
        torch.randn(2, 3, 31, 37),
    ),
    "transposed": lambda: (
        nn.Sequential(nn.Conv2d(3, 6, 1), nn.ConvTranspose2d(6, 4, 3, 2, 1, 1)),
        torch.randn(2, 3, 9, 9),
    ),
    "one and three sides": lambda: (
        nn.Sequential(nn.Conv3d(2, 4, 3), nn.Flatten(2), nn.Conv1d(4, 4, 5, 3, 2)),
        torch.randn(2, 2, 6, 6, 6),
    ),
    "frozen": lambda: (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 8, 3).requires_grad_(False)),
        torch.randn(2, 3, 9, 9),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_count_is_torchs_own(tmp_path, name):
    model, batch = MODELS[name]()

    def step():
        with sdpa_kernel(SDPBackend.MATH):
            model(batch).sum().backward()

    assert profiled(tmp_path, step).flops.by_arithmetic == {"fp32": by_torch(step)}


def test_fused_attention_counts_its_recomputed_scores_too(tmp_path):
    model, batch = transformer()

    def step():
        model(batch).sum().backward()

    with sdpa_kernel(SDPBackend.MATH):
        unfused = by_torch(step)
    assert profiled(tmp_path, step).flops.by_arithmetic == {"fp32": unfused + 2 * 2 * 4 * 24 * 24 * 16}


def test_a_grouped_convolution_costs_as_much_in_each_pass(tmp_path):
    model, batch = nn.Conv2d(8, 8, 3, groups=4), torch.randn(2, 8, 9, 9, requires_grad=True)
    found = profiled(tmp_path, lambda: model(batch).sum().backward())
    assert found.flops.by_arithmetic == {"fp32": 3 * by_torch(lambda: model(batch))}


def test_under_autocast_the_type_that_ran_counts_once(tmp_path):
    left = torch.randn(2, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        found = profiled(tmp_path, lambda: torch.bmm(left, left))
    assert found.flops.by_arithmetic == {"bf16": 2 * 2 * 16**3}


def test_a_fused_recurrent_layer_gets_no_rate(tmp_path):
    model, batch = nn.LSTM(64, 64), torch.randn(50, 4, 64)
    found = profiled(tmp_path, lambda: model(batch)[0].sum().backward())
    assert found.flops.uncounted_ratio > 0 and found.flops.per_second is None


def test_rates_follow_the_unprofiled_step_and_the_data_sheet(tmp_path):
    found = window(tmp_path, products_and_additions, facts=H100, profiler_cost=300)
    timers = timers_of(products_and_additions)
    rate = PRODUCTS * PRODUCT_FLOPS * timers.steps / timers.seconds
    assert found.step_seconds > 2 * found.unprofiled_step_seconds
    assert (found.flops.per_step, found.flops.uncounted_ratio) == (PRODUCTS * PRODUCT_FLOPS, 0)
    assert (found.flops.per_second, found.flops.mfu_ratio) == pytest.approx((rate, rate / 989e12))
    assert found.kernels[0].flops_per_second == pytest.approx(PRODUCT_FLOPS / 250e-6)

    product, addition = found.roofline.entries
    assert (found.roofline.bytes_source, found.roofline.roofs.source) == ("shapes", "data_sheet")
    assert (product.bound, addition.bound) == ("compute", "memory")
    assert product.intensity == pytest.approx({"dram": SIZE / 3})
    assert product.roof_ratio == pytest.approx(PRODUCT_FLOPS / 250e-6 / 989e12)
    assert addition.roof_ratio == pytest.approx(3 * 2 * SIZE**2 / 50e-6 / 3350e9)


def test_a_host_that_ran_ahead_does_not_inflate_the_rate(tmp_path):
    timers = timers_of(products_and_additions)
    found = window(tmp_path, products_and_additions, baseline=replace(timers, seconds=timers.seconds / 2))
    assert found.flops.per_second == pytest.approx(PRODUCT_FLOPS / 300e-6)


def test_micro_batches_add_up_to_a_step(tmp_path):
    baseline = replace(timers_of(products_and_additions), steps=10)
    found = window(tmp_path, products_and_additions, baseline=baseline, unit="micro_batch")
    assert found.flops.per_step == pytest.approx(4 * PRODUCTS * PRODUCT_FLOPS)


def test_an_unknown_device_has_rates_but_no_roofs_until_it_is_measured(tmp_path):
    found = window(tmp_path, products_and_additions)
    assert (found.roofline.roofs, found.flops.mfu_ratio, found.roofline.entries[0].bound) == (None,) * 3
    measured = under_roofs(found, Roofs("measured", {"bf16": 2 * found.flops.per_second}, {"dram": 1e11}))
    assert measured.flops.mfu_ratio == pytest.approx(0.5)
    assert measured.roofline.entries[0].bound == "memory"


@pytest.mark.parametrize(
    ("kernel", "arithmetic"), [(FP32_GEMM, "fp32"), ("sm90_xmma_gemm_f32f32_tf32f32", "tf32")]
)
def test_the_kernel_tells_tf32_from_fp32(tmp_path, kernel, arithmetic):
    def loop(job):
        with operator(job, "aten::mm", *SQUARES, element="float"):
            job.launch(3000, 10, name=kernel)

    found = window(tmp_path, loop)
    assert list(found.flops.by_arithmetic) == [arithmetic]
    commands = [finding.cause for finding in found.findings if f"-k regex:{kernel} " in finding.advice]
    assert commands == ["precision"] * (arithmetic == "fp32")


@pytest.mark.parametrize(
    ("kernel", "pattern"),
    [
        ("void at::native::(anonymous namespace)::softmax<float, 4>(float*)", "-k regex:softmax -c"),
        ("x; rm -rf $HOME", "-k regex:HOME -c"),
        ("_ZN7cutlass6KernelE", "Occupancy --csv"),
    ],
)
def test_the_ncu_command_names_the_bare_function(kernel, pattern):
    assert pattern in ncu_command(kernel)


@pytest.mark.parametrize(("microseconds", "has_rate"), [(25, True), (500, False)])
def test_work_under_a_graph_is_uncounted(tmp_path, microseconds, has_rate):
    def loop(job):
        products_and_additions(job)
        job.graph(microseconds, 12, count=10)

    found = window(tmp_path, loop, facts=H100)
    assert found.flops.uncounted_ratio == pytest.approx(microseconds / (600 + microseconds))
    assert (found.flops.per_second is not None, found.flops.mfu_ratio is not None) == (has_rate, has_rate)
    assert any("No FLOP rate" in note for note in found.notes) != has_rate


@pytest.mark.parametrize(
    "shapes", [([], []), (["a"], [1]), ([[1, 2]], None), ([-1, 4], [4, 4]), ([10**30], [1]), ([4, 4],)]
)
def test_damaged_shapes_give_no_absurd_rate(tmp_path, shapes):
    def loop(job):
        with operator(job, "aten::addmm", *shapes):
            job.launch(500, 10)

    flops = window(tmp_path, loop).flops
    assert (flops.uncounted_ratio, flops.per_second) == (1, None)


def test_a_recorded_transformer_matches_its_architecture():
    """Four layers of width 2048, on 16 sequences of 1024 tokens, with cuDNN's attention."""
    found = analyze_file(corpus("planted/healthy.ops.pt.trace.json.gz"))
    linear, attention = 2 * 16 * 1024 * 12 * 2048**2, 4 * 16 * 1024**2 * 2048
    assert found.flops.per_step == 4 * (3 * linear + 3.5 * attention)
    assert all(0 < entry.roof_ratio < 1 for entry in found.roofline.entries[:20])


def test_a_recording_under_hip_graphs_has_no_rate():
    flops = analyze_file(corpus("kineto/rocm_vllm_decode_hipgraph.pt.trace.json.gz")).flops
    assert flops.uncounted_ratio > 0.9 and flops.per_second is None
