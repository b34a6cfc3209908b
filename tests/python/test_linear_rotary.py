import pytest
import torch

import reference
import warpfit
from norms_reference import angles, laid_out, rotary
from reference import assert_best_family, assert_close, fp8_exact, layer


def expected_of(x, weight, bias, cos, sin, columns):
    out = reference.linear(x, weight, bias)
    heads = out[..., :columns].unflatten(-1, (-1, 2 * cos.shape[-1]))
    return torch.cat((rotary(heads, cos, sin).flatten(-2), out[..., columns:]), -1)


@pytest.mark.parametrize(
    ("rows", "size", "columns", "dtype", "layout"),
    [
        ((3, 100), 64, 192, torch.float32, "dense"),
        ((300,), 128, 256, torch.float32, "padded"),
        ((1,), 64, 128, torch.bfloat16, "dense"),
        ((2, 5), 6, 30, torch.float32, "unaligned"),
    ],
)
def test_first_columns_are_rotated(device, rows, size, columns, dtype, layout):
    x, weight, bias = layer(device, rows)
    cos, sin = (laid_out(it, layout) for it in angles(rows[-1], size // 2, device=device, dtype=dtype))
    expected = expected_of(x, weight, bias, cos, sin, columns)
    assert_close(warpfit.linear(x, weight, bias, rotary=(cos, sin, columns)), expected, ulps=1.5)
    assert_best_family(device)
    assert f"{columns} columns rotated in heads of {size}" in warpfit.report().entries[0].problem


def test_quantised_weight_compiled_whole(device):
    _, weight, bias = layer(device)
    x, weight = fp8_exact(200, reference.K, device=device), warpfit.quantize(weight, "fp8")
    rotation = (*angles(200, 32, device=device), 128)
    compiled = torch.compile(warpfit.linear, fullgraph=True, backend="aot_eager")
    for linear in (warpfit.linear, compiled):
        assert_close(linear(x, weight, bias, rotary=rotation), expected_of(x, weight, bias, *rotation), ulps=1.5)


def test_no_rows_or_no_rotated_columns(device):
    x, weight, _ = layer(device)
    cos, sin = angles(5, 32, device=device)
    assert torch.equal(warpfit.linear(x, weight, rotary=(cos, sin, 0)), warpfit.linear(x, weight))
    assert warpfit.linear(x[:0], weight, rotary=(cos[:0], sin[:0], 64)).shape == (0, reference.N)


def test_bad_arguments_are_named():
    x, weight, _ = layer("cpu")
    cos, sin = angles(5, 32, device="cpu")
    for options, error, message in (
        ({"rotary": (cos, sin)}, TypeError, "expected a tuple of three"),
        ({"rotary": (cos, sin, 96)}, ValueError, "columns is 96; expected whole heads of 64"),
        ({"rotary": (cos, sin, 320)}, ValueError, "up to 256"),
        ({"rotary": (cos[:4], sin, 64)}, ValueError, r"cos has shape \[4, 32\]"),
        ({"rotary": (cos, sin.half(), 64)}, TypeError, "sin has dtype fp16"),
        ({"rotary": (cos, sin, 64), "activation": "gelu"}, ValueError, "expected no activation"),
        ({"rotary": (cos, sin, 64), "bias": torch.ones(256, requires_grad=True)}, NotImplementedError, "no gradient"),
    ):
        with pytest.raises(error, match=message):
            warpfit.linear(x, weight, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["wgmma", "mma", "cublaslt", "simt"])
@pytest.mark.parametrize("rows", [128, 5000])
def test_every_family(family, rows):
    if family == "wgmma" and "wgmma" not in warpfit.features("cuda"):
        pytest.skip("no wgmma")
    x, weight, _ = layer("cuda", (rows,), n=2304, k=768, dtype=torch.float16)
    rotation = (*angles(rows, 32, device="cuda"), 1536)
    with warpfit.only(family), warpfit.rehearse(None):
        out = warpfit.linear(x, weight, rotary=rotation)
    assert_close(out, expected_of(x, weight, None, *rotation), ulps=1.5)
    (entry,) = warpfit.report().entries
    assert (entry.family, entry.fell_back_from) == (family, None)
    assert ("rotating" if family == "wgmma" else "then rotated") in entry.config
