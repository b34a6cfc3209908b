import pytest
import torch

import warpfit

X, W = torch.ones(3, 8), torch.ones(6, 8)
FP8, SCALE = W.to(torch.float8_e4m3fn), torch.ones(1, 1)

LINEAR = [
    ({"x": [1.0]}, TypeError, "x is a list"),
    ({"x": None}, TypeError, "x is a NoneType"),
    ({"weight": (FP8, SCALE)}, TypeError, "weight is a tuple"),
    ({"bias": 1.0}, TypeError, "bias is a float"),
    ({"residual": 1.0}, TypeError, "residual is a float"),
    ({"x": X.double()}, TypeError, "x has dtype torch.float64"),
    ({"x": X.long()}, TypeError, "x has dtype torch.int64"),
    ({"x": X.cfloat().conj()}, TypeError, "x has dtype torch.complex64"),
    ({"weight": W.half()}, TypeError, "weight.*fp16"),
    ({"weight": FP8}, TypeError, "weight.*e4m3"),
    ({"x": X.to_sparse()}, TypeError, "x has layout torch.sparse_coo"),
    ({"x": torch.nested.nested_tensor([X, X[:1]], layout=torch.jagged)}, TypeError, "x is a nested tensor"),
    ({"x": torch.ones(())}, ValueError, "x has no axes"),
    ({"x": torch.ones(*[1] * 8, 8)}, ValueError, "x has 9 axes; expected at most 8"),
    ({"x": torch.ones(3, 7)}, ValueError, "7"),
    ({"weight": W[0]}, ValueError, r"weight has shape \[8\]"),
    ({"weight": W.to("meta")}, ValueError, "weight is on.* meta"),
    ({"x": X.to("meta")}, ValueError, "x is on meta"),
    ({"x": X.to("meta"), "weight": W.T.to("meta")}, ValueError, r"weight has shape \[8, 6\]"),
    ({"bias": torch.ones(5)}, ValueError, "bias.*5"),
    ({"residual": torch.ones(3, 5)}, ValueError, r"residual has shape \[3, 5\]"),
    ({"weight": W[:5], "gated": True}, ValueError, "gated"),
    ({"gated": "yes"}, TypeError, "gated is 'yes'"),
    ({"activation": "tanh"}, ValueError, "activation.*tanh"),
    ({"activation": torch.relu}, TypeError, "activation is"),
    ({"quantize_input": "no"}, TypeError, "quantize_input is 'no'"),
    ({"quantize_input": True}, ValueError, "quantize_input"),
    ({"weight": warpfit.Quantized(FP8, torch.ones(2, 5), "fp8")}, ValueError, "scales"),
    ({"weight": warpfit.Quantized(FP8, SCALE.half(), "fp8")}, TypeError, "scales"),
]


@pytest.mark.parametrize(("change", "error", "message"), LINEAR)
def test_linear(change, error, message):
    with pytest.raises(error, match=message):
        warpfit.linear(**({"x": X, "weight": W} | change))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: warpfit.quantize(W, "nvfp4", block="row"), ValueError, r"expected None or \(1, 16\)"),
        (lambda: warpfit.quantize(W, "int8"), ValueError, "format is 'int8'"),
        (lambda: warpfit.quantize(W, torch.float8_e4m3fn), TypeError, "format is"),
        (lambda: warpfit.quantize(W, "fp8", block=(64, 64)), ValueError, r"block is \(64, 64\)"),
        (lambda: warpfit.quantize(W.double(), "fp8"), TypeError, "x has dtype"),
        (lambda: warpfit.Quantized(W, SCALE, "fp8"), TypeError, "data has dtype"),
        (lambda: warpfit.Quantized(FP8, 1.0, "fp8"), TypeError, "scales is a float"),
        (lambda: warpfit.Quantized(FP8, SCALE, "mxfp8"), TypeError, "scales has dtype torch.float32; expected"),
        (lambda: warpfit.Quantized(FP8, SCALE, "fp8", SCALE), ValueError, "global_scale"),
        (lambda: warpfit.Quantized(FP8, SCALE, "fp8").dequantize(torch.int8), TypeError, "dtype is torch.int8"),
        (lambda: warpfit.Quantized(FP8, SCALE, "fp8").to(torch.float16), TypeError, "expected a device"),
        (lambda: warpfit.dequantize(W), TypeError, "x is a Tensor"),
        (lambda: warpfit.only().__enter__(), ValueError, "at least one"),
        (lambda: warpfit.only(["cpu"]).__enter__(), TypeError, "expected names"),
        (lambda: warpfit.only("fastest").__enter__(), ValueError, "fastest"),
        (lambda: warpfit.explain("conv", m=1, n=1, k=1), ValueError, "op is 'conv'"),
        (lambda: warpfit.explain("linear", m=1.5, n=1, k=1), TypeError, "m is 1.5"),
        (lambda: warpfit.explain("linear", m=1, n=1, k=1, gpu="voodoo"), ValueError, "voodoo"),
        (lambda: warpfit.accelerate("bert"), TypeError, "model is a str"),
        (lambda: warpfit.accelerate(torch.nn.ReLU(), quantize="int4"), ValueError, "'int4'"),
        (lambda: warpfit.accelerate(torch.nn.ReLU(), quantize="nvfp4"), ValueError, "'nvfp4'"),
    ],
)
def test_other_functions(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_freed_storage_is_not_read():
    weight = W.clone()
    weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="weight has no storage"):
        warpfit.linear(X, weight)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["weight", "bias", "residual"])
def test_mixed_devices(name):
    arguments = {"x": X, "weight": W, "bias": torch.ones(6), "residual": torch.ones(3, 6)}
    with pytest.raises(ValueError, match=name):
        warpfit.linear(**{key: value if key == name else value.cuda() for key, value in arguments.items()})
