from contextlib import nullcontext
from functools import partial

import pytest
import torch

import reference
import warpfit
from reference import E8M0, K, N, assert_best_family, assert_close, assert_gradients, exact, layer, randn
from warpfit._formats import FORMATS

microscaled = pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
LAYOUTS = {
    "mxfp8": (torch.float8_e4m3fn, 1, E8M0, 32),
    "mxfp4": (torch.uint8, 2, E8M0, 32),
    "nvfp4": (torch.uint8, 2, torch.float8_e4m3fn, 16),
}


@microscaled
@pytest.mark.parametrize("shape", [(64,), (5, K), (3, 7, 72), (2, 0, 32)])
def test_round_trip(device, format, shape):
    x = randn(*shape, device=device)
    quantized = warpfit.quantize(x, format)
    data_dtype, packed, scales_dtype, block = LAYOUTS[format]
    assert (quantized.data.dtype, quantized.data.shape) == (data_dtype, (*shape[:-1], shape[-1] // packed))
    assert (quantized.scales.dtype, quantized.scales.shape) == (scales_dtype, (*shape[:-1], -(-shape[-1] // block)))
    assert quantized.shape == shape
    assert (quantized.global_scale is not None) == (format == "nvfp4")
    assert_close(quantized.dequantize(), exact(quantized))
    # Half of the widest step, between 4 and 6 in FP4, in a block whose largest value may be just over 4.
    most_error = (1 / 16 if format == "mxfp8" else 1 / 4) * exact(x).abs().max() if x.numel() else 0
    assert ((exact(quantized) - exact(x)).abs() <= most_error).all()


def test_a_torch_without_e8m0_is_named(monkeypatch):
    monkeypatch.setitem(FORMATS, "mxfp4", FORMATS["mxfp4"]._replace(scales=torch.uint8))
    with pytest.raises(NotImplementedError, match=r"mxfp4 needs PyTorch 2\.7 or later"):
        warpfit.quantize(torch.ones(2, 32), "mxfp4")


def test_a_checkpoints_bytes(device):
    data, scales = torch.tensor([[0x21, 0xF7] * 8], dtype=torch.uint8), torch.tensor([[128]], dtype=torch.uint8)
    for values in (data, data.view(torch.int8), data.view(getattr(torch, "float4_e2m1fn_x2", torch.uint8))):
        assert warpfit.Quantized(values, scales, " MXFP4").to(device).dequantize().tolist() == [[1, 2, 12, -12] * 8]
    nvfp4 = warpfit.Quantized(data, torch.tensor([[2, 4]]).to(torch.float8_e4m3fn), "nvfp4", 0.25).to(device)
    assert nvfp4.dequantize().tolist() == [[0.25, 0.5, 3, -3] * 4 + [0.5, 1, 6, -6] * 4]


@microscaled
@pytest.mark.parametrize("rows", [5, 140])
def test_linear(device, format, rows):
    x, weight, bias = layer(device, (rows,))
    weight = warpfit.quantize(weight, format)
    options = {"activation": "silu", "gated": True}
    assert_close(warpfit.linear(x, weight, bias, **options), reference.linear(x, weight, bias, **options))
    assert_best_family(device)


@microscaled
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [4, 256])
@pytest.mark.parametrize("gpu", [None, "a100", "t4", "v100"])
def test_every_value_under_every_scale_is_decoded_exactly(device, format, dtype, rows, gpu):
    if gpu and (device == "cpu" or torch.cuda.get_device_capability() < (8, 0)):
        pytest.skip("this device cannot rehearse that GPU")
    data_dtype, packed, scales_dtype, block = LAYOUTS[format]
    if scales_dtype is None:
        pytest.skip("this torch has no E8M0")
    codes = torch.arange(256, dtype=torch.uint8)
    values = codes.where(codes % 128 != 127, 0) if format == "mxfp8" else codes
    # Larger powers of two would overflow float32. 255 is NaN, in both kinds of scale.
    scales = codes if format == "nvfp4" else codes.where((codes < 245) | (codes == 255), 127)
    k = 256 * packed
    data, scales = values.repeat(256, 1).view(data_dtype), scales[:, None].repeat(1, k // block).view(scales_dtype)
    weight = warpfit.Quantized(data, scales, format)
    picks = torch.eye(k)[torch.randperm(k)[:rows]]
    with warpfit.rehearse(gpu) if gpu else nullcontext():
        out = warpfit.linear(picks.to(device, dtype), weight.to(device))
    expected = (picks.double() @ exact(weight).T).to(dtype)
    torch.testing.assert_close(out.cpu(), expected, rtol=0, atol=torch.finfo(torch.float32).tiny, equal_nan=True)


@microscaled
def test_linear_of_quantized_input(device, format):
    x, weight = [warpfit.quantize(tensor, format) for tensor in layer(device)[:2]]
    assert_close(warpfit.linear(x, weight), reference.linear(x, weight))


@pytest.mark.parametrize("compiled", [False, True])
@microscaled
def test_gradients_of_linear(device, format, compiled):
    x, weight, bias = layer(device, grad=True)
    weight = warpfit.quantize(weight, format)
    linear = torch.compile(warpfit.linear, fullgraph=True, backend="aot_eager") if compiled else warpfit.linear
    torch.compiler.reset()
    assert_gradients(lambda x, bias: linear(x, weight, bias), lambda x, b: reference.linear(x, weight, b), (x, bias))


def test_quantize_compiles():
    def run(x):
        quantized = warpfit.quantize(x, "nvfp4")
        return quantized, quantized.dequantize()

    x = randn(2, 5, 64, device="cpu")
    quantized, values = torch.compile(run, fullgraph=True, backend="aot_eager")(x)
    assert torch.equal(values, run(x)[1])
    assert_close(values, exact(quantized))


BYTES = partial(torch.zeros, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: warpfit.quantize(torch.ones(2, 33), "mxfp4"), ValueError, "even last size"),
        (lambda: warpfit.Quantized(torch.ones(2, 16), BYTES(2, 1), "mxfp4"), TypeError, "data has dtype"),
        (lambda: warpfit.Quantized(BYTES(2, 16), BYTES(2, 1), "mxfp4", torch.ones(())), ValueError, "global_scale"),
        (lambda: warpfit.Quantized(BYTES(2, 16), BYTES(2, 2), "nvfp4", BYTES(1)), TypeError, "global_scale has dtype"),
        (lambda: warpfit.Quantized(BYTES(2, 16), BYTES(2, 2), "mxfp4").dequantize(), ValueError, r"expected \[2, 1\]"),
        (lambda: warpfit.linear(torch.ones(5, K), BYTES(N, K // 2)), TypeError, "weight has dtype torch.uint8"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
