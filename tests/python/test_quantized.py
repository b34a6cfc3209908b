import io

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
import warpfit
from reference import K, N, assert_best_family, assert_close, exact, fp8_exact, layer, randn

BLOCKS = [None, (1, 128), "row", "tensor"]


def assert_rounds_to_nearest(quantized, x):
    """E4M3 has three bits after the point, and its smallest step is 2^-9."""
    step = exact(warpfit.Quantized(torch.ones_like(x).to(torch.float8_e4m3fn), quantized.scales, "fp8")) * 2**-9
    assert ((exact(quantized) - exact(x)).abs() <= 1.0001 * torch.maximum(exact(x).abs() / 16, step / 2)).all()


@pytest.mark.parametrize(
    ("block", "shape"),
    [
        (None, (2, 3)),
        ([128, 128], (2, 3)),
        ((1, 128), (130, 3)),
        ("row", (130, 1)),
        ((1, 300), (130, 1)),
        ("tensor", ()),
    ],
)
def test_quantize(device, block, shape):
    x = randn(130, 300, device=device)
    quantized = warpfit.quantize(x, "fp8", block=block)
    assert (quantized.shape, quantized.device, quantized.scales.shape) == (x.shape, x.device, shape)
    assert quantized.data.float().abs().max() == 448
    assert_rounds_to_nearest(quantized, x)
    assert_close(quantized.dequantize(), exact(quantized))
    assert_close(warpfit.dequantize(quantized, torch.float16), exact(quantized))


@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 127, 129]), max_size=2),
    k=st.integers(1, 300),
    block=st.sampled_from(BLOCKS),
)
@settings(max_examples=40)
def test_quantize_random_shapes(shape, k, block):
    x = randn(*[min(size, 3) for size in shape[:-1]], *shape[-1:], k, device="cpu", dtype=torch.float32)
    quantized = warpfit.quantize(x, "fp8", block=block)
    assert_rounds_to_nearest(quantized, x)
    assert_close(quantized.dequantize(), exact(quantized))


def test_zero_block_and_outlier(device):
    x, weight, _ = layer(device)
    x[0], x[1, 7] = 0, 1e4
    quantized = warpfit.quantize(x, "fp8", block=(1, 128))
    assert_rounds_to_nearest(quantized, x)
    out = warpfit.linear(x, warpfit.quantize(weight, "fp8"), quantize_input=True)
    assert out.isfinite().all()
    assert not out[0].any()


@pytest.mark.parametrize("rows", [5, 300])
@pytest.mark.parametrize("quantize_input", [None, False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fp8_weight(device, dtype, quantize_input, rows):
    _, weight, bias = layer(device, dtype=dtype)
    x, weight = fp8_exact(rows, K, device=device, dtype=dtype), warpfit.quantize(weight, "fp8")
    assert_close(warpfit.linear(x, weight, bias, quantize_input=quantize_input), reference.linear(x, weight, bias))
    assert_best_family(device)


def test_quantize_input_decides_the_precision(device):
    x, weight, bias = layer(device)
    weight = warpfit.quantize(weight, "fp8")
    expected = reference.linear(x, weight, bias)
    assert_close(warpfit.linear(x, weight, bias, quantize_input=False), expected)
    error = (exact(warpfit.linear(x, weight, bias, quantize_input=True)) - expected).norm() / expected.norm()
    assert 2**-7 < error < 2**-4


@pytest.mark.parametrize("block", BLOCKS)
def test_partial_blocks_of_each_scaling(device, block):
    _, weight, _ = layer(device, n=80, k=320)
    x, weight = fp8_exact(2, 3, 320, device=device), warpfit.quantize(weight, "fp8", block=block)
    assert_close(warpfit.linear(x, weight), reference.linear(x, weight))
    assert_best_family(device)


def test_quantized_x(device):
    x, weight, bias = layer(device, (3, 100), dtype=torch.float16)
    x, weight = warpfit.quantize(x, "fp8", block=(1, 128)), warpfit.quantize(weight, "fp8")
    plain, biased = warpfit.linear(x, weight), warpfit.linear(x, weight, bias)
    assert (plain.dtype, biased.dtype) == (torch.bfloat16, torch.float16)
    assert_close(plain, reference.linear(x, weight))
    assert_close(biased, reference.linear(x, weight, bias))
    assert_best_family(device)


@pytest.mark.skipif(not hasattr(torch, "float8_e8m0fnu"), reason="this torch has no E8M0")
def test_e8m0_scales(device):
    scales = torch.randint(120, 126, (2, 3), dtype=torch.uint8).view(torch.float8_e8m0fnu)
    weight = warpfit.Quantized(torch.randn(N, K).to(torch.float8_e4m3fn), scales, "fp8").to(device)
    x = fp8_exact(5, K, device=device)
    assert_close(warpfit.linear(x, weight), reference.linear(x, weight))


def test_saves_and_cleans_its_format():
    weight = warpfit.quantize(torch.randn(4, 8, requires_grad=True), " FP8 ")
    assert (weight.format, weight.data.requires_grad) == ("fp8", False)
    assert warpfit.Quantized(weight.data, weight.scales, "FP8").format == "fp8"
    torch.save(weight, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(loaded.dequantize(), weight.dequantize())
