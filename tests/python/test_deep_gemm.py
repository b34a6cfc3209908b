import pytest
import torch

import reference
import warpfit
from reference import K, N, assert_best_family, assert_close, layer, randn
from warpfit.dropin.deep_gemm import fp8_gemm_nt


def operands(device, rows=6, k=K, weight_block=None):
    x, weight, _ = layer(device, (rows,), k=k)
    return warpfit.quantize(x, "fp8", block=(1, 128)), warpfit.quantize(weight, "fp8", block=weight_block)


def pair(quantized, layout=lambda scales: scales):
    return quantized.data, layout(quantized.scales)


def column_major(scales):
    """DeepGEMM's own layout: each column is padded to a multiple of four."""
    rows, columns = scales.shape
    return scales.new_full((columns, (rows + 3) // 4 * 4), -1).T[:rows].copy_(scales)


def packed(scales):
    exponents = torch.nn.functional.pad(scales.view(torch.int32) >> 23, (0, -scales.shape[1] % 4))
    return column_major(sum(exponents[:, byte::4] << (8 * byte) for byte in range(4)))


@pytest.mark.parametrize("rows", [6, 301])
@pytest.mark.parametrize("layout", [torch.clone, column_major])
def test_writes_d_in_place(device, layout, rows):
    a, b = operands(device, rows)
    d = torch.full((rows, N), torch.nan, device=device, dtype=torch.bfloat16)
    version = d._version
    assert fp8_gemm_nt(pair(a, layout), pair(b, layout), d, recipe=(1, 128, 128)) is None
    assert d._version > version
    assert_close(d, reference.linear(a, b))
    assert_best_family(device)


@pytest.mark.parametrize("recipes", [{"recipe": (1, 1, 128)}, {"recipe_a": (1, 128), "recipe_b": (1, 128)}, {}])
def test_accumulates_into_d(device, recipes):
    a, b = operands(device, weight_block=(1, 128))
    d = randn(6, N, device=device, dtype=torch.float32)
    expected = reference.linear(a, b, residual=d)
    fp8_gemm_nt(pair(a), pair(b), d, d, **recipes)
    # FP8 tensor cores sum each block of 128 in about 14 bits.
    assert_close(d, expected, precision=torch.float32 if device == "cpu" else torch.float16)


def test_adds_c_into_a_slice_under_inference_mode(device):
    a, b = operands(device)
    c = randn(6, N, device=device)
    with torch.inference_mode():
        wide = torch.zeros(6, 2 * N, device=device, dtype=torch.bfloat16)
        fp8_gemm_nt(pair(a), pair(b), wide[:, N:], c)
    assert_close(wide[:, N:], reference.linear(a, b, residual=c))
    assert not wide[:, :N].any()


@pytest.mark.parametrize("k", [K, 640])
def test_packed_ue8m0_scales(device, k):
    a, b = [
        warpfit.Quantized(each.data, 2.0 ** torch.randint(-12, -6, each.scales.shape).float(), "fp8").to(device)
        for each in operands(device, k=k, weight_block=(1, 128))
    ]
    d = torch.empty(6, N, device=device, dtype=torch.bfloat16)
    fp8_gemm_nt(pair(a, packed), pair(b, packed), d)
    assert_close(d, reference.linear(a, b))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"recipe": (1, 1, 64)}, ValueError, r"recipe is \(1, 1, 64\), which is not implemented"),
        ({"recipe": (1, 1, 128)}, ValueError, r"b\[1\] has shape \[2, 3\]; expected \[256, 3\]"),
        ({"recipe_a": (1, 128)}, ValueError, "recipe_b"),
        ({"a": torch.ones(6, K)}, TypeError, "a is a Tensor; expected a pair"),
        ({"b": (torch.ones(N, K // 2, dtype=torch.int8), torch.ones(N, 12))}, TypeError, "float32.*not implemented"),
        ({"d": torch.ones(6, 8)}, ValueError, r"d has shape \[6, 8\]"),
        ({"d": torch.ones(6, N, requires_grad=True)}, ValueError, "d requires a gradient"),
        ({"d": torch.ones(6, N)._neg_view()}, ValueError, "d is a negated view"),
        ({"d": torch.ones(N).expand(6, N)}, ValueError, "out"),
        ({"c": torch.ones(N)}, ValueError, r"c has shape \[256\]"),
    ],
)
def test_refusals(change, error, message):
    a, b = operands("cpu")
    with pytest.raises(error, match=message):
        fp8_gemm_nt(**({"a": pair(a), "b": pair(b), "d": torch.ones(6, N)} | change))
