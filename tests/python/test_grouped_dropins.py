from functools import partial

import pytest
import torch

import experts_reference as reference
import warpfit
from experts_reference import SIZES, grouped_rows, int32, matrices
from reference import K, N, assert_best_family, assert_close, exact, randn
from warpfit.dropin import deep_gemm
from warpfit.dropin.flashinfer import grouped_gemm_nt_masked

traced = partial(torch.compile, fullgraph=True, backend="aot_eager")
routes = pytest.mark.parametrize("route", [lambda call: call, traced], ids=["eager", "compiled"])
UNWRITTEN = 7
NAMES = {
    "nvfp4": {"ab_dtype": "float4_e2m1fn", "sf_dtype": "float8_e4m3fn", "sf_vec_size": 16},
    "mxfp4": {"ab_dtype": "float4_e2m1fn", "sf_dtype": "float8_e8m0fnu", "sf_vec_size": 32},
    "mxfp8": {"ab_dtype": "float8_e4m3fn", "sf_dtype": "float8_e8m0fnu", "sf_vec_size": 32},
}


def pair(quantized):
    return quantized.data, quantized.scales


def assert_masked(out, expected, counts, **tolerance):
    valid = torch.arange(out.shape[1]) < counts.cpu()[:, None]
    assert_close(out.cpu()[valid], expected[valid], **tolerance)
    assert (exact(out)[~valid] == UNWRITTEN).all()


@routes
def test_deep_gemm_masked(device, route):
    x, groups = grouped_rows("counts", SIZES, device)
    a, b = warpfit.quantize(x, "fp8", block=(1, 128)), matrices(len(SIZES), device, "fp8")
    d = x.new_full((*x.shape[:2], N), UNWRITTEN)
    column_major = a.data, a.scales.mT.contiguous().mT
    assert route(deep_gemm.m_grouped_fp8_gemm_nt_masked)(column_major, pair(b), d, groups["counts"], 8) is None
    assert_masked(d, reference.grouped_linear(a, b, **groups), groups["counts"])
    assert_best_family(device, "grouped_linear")


@pytest.mark.parametrize("prefix_sums", [False, True])
def test_deep_gemm_contiguous(device, prefix_sums):
    assert deep_gemm.get_mk_alignment_for_contiguous_layout() == 128
    row_groups = int32([0] * 130 + [-1] * 126 + [2] * 128 + [3] * 5 + [-1] * 140, device)
    x = randn(len(row_groups), 128, device=device).where(row_groups[:, None] >= 0, torch.nan)
    a, b = warpfit.quantize(x, "fp8", block=(1, 128)), matrices(4, device, "fp8", n=24, k=128)
    d = x.new_full((len(x), 24), UNWRITTEN)
    layout = int32([130, 256, 384, 389], device) if prefix_sums else row_groups
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(pair(a), pair(b), d, layout, use_psum_layout=prefix_sums)
    expected = torch.einsum("mk,mnk->mn", exact(a), exact(b)[row_groups.cpu()])
    assert_close(d, expected.where(row_groups.cpu()[:, None] >= 0, 0))


@pytest.mark.parametrize("format", ["fp8", "mxfp8"])
def test_deep_gemm_with_fp4_weights_and_packed_scales(device, format):
    x, groups = grouped_rows("counts", SIZES, device)
    a, b = warpfit.quantize(x, "mxfp8"), matrices(len(SIZES), device, "mxfp4")
    a = warpfit.Quantized(a.data, a.scales[..., ::4].float(), "fp8") if format == "fp8" else a
    packed = b.data.view(torch.int8), b.scales.view(torch.int32).mT.contiguous().mT
    d = x.new_full((*x.shape[:2], N), UNWRITTEN)
    recipes = {"recipe_a": (1, 128 if format == "fp8" else 32), "recipe_b": (1, 32)}
    deep_gemm.m_grouped_fp8_fp4_gemm_nt_masked(pair(a), packed, d, groups["counts"], 8, **recipes)
    assert_masked(d, reference.grouped_linear(a, b, **groups), groups["counts"])
    deep_gemm.fp8_fp4_gemm_nt((a.data[0, :5], a.scales[0, :5]), (packed[0][1], packed[1][1]), d[0, :5])
    assert_close(d[0, :5], exact(a)[0, :5] @ exact(b)[1].T)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"masked_m": torch.ones(2).long()}, TypeError, "masked_m has dtype torch.int64"),
        ({"masked_m": int32([1], "cpu")}, ValueError, r"masked_m has shape \[1\]; expected \[2\]"),
        ({"d": torch.ones(2, N, 4)}, ValueError, r"d has shape \[2, 256, 4\]"),
        ({"expected_m": None}, TypeError, "expected_m is None"),
        ({"recipe": (1, 128, 32)}, ValueError, r"recipe is \(1, 128, 32\), which is not implemented"),
    ],
)
def test_deep_gemm_refusals(change, error, message):
    a, b = warpfit.quantize(torch.ones(2, 4, K), "fp8", block=(1, 128)), matrices(2, "cpu", "fp8")
    arguments = {"a": pair(a), "b": pair(b), "d": torch.ones(2, 4, N), "masked_m": int32([1, 2], "cpu")}
    with pytest.raises(error, match=message):
        deep_gemm.m_grouped_fp8_gemm_nt_masked(**(arguments | {"expected_m": 1} | change))


def swizzled(quantized):
    """FlashInfer's pair, by its formula for a scale's address. The padding is NaN."""
    scales = quantized.scales.cpu().view(torch.uint8)
    groups, rows, columns = scales.shape
    down, across = -(-rows // 128), -(-columns // 4)
    g, r, c = torch.meshgrid(*map(torch.arange, scales.shape), indexing="ij")
    memory = torch.full((groups * down * across * 512,), 255, dtype=torch.uint8)
    memory[((g * down + r // 128) * across + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales
    stored = memory.to(quantized.device).view(quantized.scales.dtype).view(groups, down, across, 32, 4, 4)
    return quantized.data.permute(1, 2, 0), stored.permute(3, 4, 1, 5, 2, 0)


def flashinfer_call(device, format, dtype=torch.bfloat16):
    """Its arguments, and the product without alpha."""
    x, groups = grouped_rows("counts", [140, 0, 33], device, k=160)
    a, b = [
        warpfit.Quantized(each.data, each.scales, format)
        for each in (warpfit.quantize(x.nan_to_num(), format), matrices(3, device, format, n=136, k=160))
    ]
    out = x.new_full((*x.shape[:2], 136), UNWRITTEN).to(dtype).permute(1, 2, 0)
    arguments = {"lhs": swizzled(a), "rhs": swizzled(b), "out": out, "masked_m": groups["counts"], **NAMES[format]}
    return arguments | {"c_dtype": str(dtype).removeprefix("torch.")}, reference.grouped_linear(a, b, **groups)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("format", NAMES)
def test_flashinfer(device, format, scaled):
    arguments, expected = flashinfer_call(device, format)
    if scaled:
        arguments |= {"alpha": torch.rand(3, device=device) + 1, "alpha_dtype": "float32"}
        expected *= exact(arguments["alpha"])[:, None, None]
    assert grouped_gemm_nt_masked(**arguments, mma_tiler_mn=(256, 128)) is None
    assert_masked(arguments["out"].permute(2, 0, 1), expected, arguments["masked_m"])
    assert_best_family(device, "grouped_linear")


@pytest.mark.gpu
def test_flashinfer_under_inductor():
    arguments, expected = flashinfer_call("cuda", "mxfp4")
    torch.compile(grouped_gemm_nt_masked, fullgraph=True)(**arguments)
    assert_masked(arguments["out"].permute(2, 0, 1), expected, arguments["masked_m"])


@routes
def test_flashinfer_fp8_result_and_signals(device, route):
    arguments, expected = flashinfer_call(device, "mxfp8", torch.float8_e4m3fn)
    signals = int32([0, 0, 0], device)
    route(grouped_gemm_nt_masked)(**arguments, dst_signals=signals, sm_count=132)
    out = arguments["out"].permute(2, 0, 1).float()
    assert_masked(out, expected, arguments["masked_m"], precision=torch.float8_e4m3fn, ulps=0.5)
    assert signals.tolist() == [132] * 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"topk_weights": torch.ones(3)}, ValueError, "topk_weights is given, which is not implemented"),
        ({"is_combine_fusion": True}, ValueError, "is_combine_fusion is given, which is not implemented"),
        ({"ab_dtype": "float8_e5m2"}, ValueError, "'float8_e5m2'.*not implemented"),
        ({"beta": 1}, TypeError, "beta is given, which is not an option"),
        ({"alpha": torch.ones(3)}, ValueError, "alpha_dtype"),
        ({"c_dtype": "float16"}, TypeError, "out has dtype torch.bfloat16; expected torch.float16"),
        ({"out": torch.ones(3, 143, 136)}, ValueError, r"expected \[143, 136, 3\]"),
    ],
)
def test_flashinfer_refusals(change, error, message):
    with pytest.raises(error, match=message):
        grouped_gemm_nt_masked(**(flashinfer_call("cpu", "mxfp8")[0] | change))
