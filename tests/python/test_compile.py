from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import reference
import warpfit
from reference import K, N, assert_best_family, assert_close, assert_gradients, fp8_exact, layer, randn
from warpfit.dropin import deep_gemm

# It traces both passes as Inductor does, and spares the wait for generated code.
traced = partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_inductor_forward_and_backward(device):
    def block(function, x, weight, bias, residual):
        return function(x, weight, bias, activation="silu", gated=True, residual=residual)

    leaves = (*layer(device, (3, 64), grad=True), randn(3, 64, N // 2, device=device, grad=True))
    compiled = torch.compile(partial(block, warpfit.linear), fullgraph=True)
    assert_gradients(compiled, partial(block, reference.linear), leaves)
    assert_best_family(device)


def test_one_graph_serves_every_row_count():
    compiled = traced(warpfit.linear, dynamic=True)
    _, weight, bias = layer("cpu")
    compiled(randn(9, K, device="cpu"), weight, bias, residual=bias)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (2, 5, 300):
            x = randn(rows, K, device="cpu")
            assert_close(compiled(x, weight, bias, residual=bias), reference.linear(x, weight, bias, residual=bias))


def test_quantized_arguments_and_results(device):
    def run(x, weight):
        x = warpfit.quantize(x, "fp8", block=(1, 128))
        return warpfit.linear(x, weight), x, weight.dequantize(torch.float32)

    x, weight = fp8_exact(300, K, device=device), warpfit.quantize(layer(device)[1], "fp8")
    out, quantized, dense = traced(run)(x, weight)
    assert_close(out, reference.linear(x, weight))
    assert_close(quantized.dequantize(), x)
    assert_close(dense, reference.exact(weight))
    assert_best_family(device)


@pytest.mark.parametrize("bias", [None, torch.ones(N, dtype=torch.float16)])
def test_quantized_x_gives_the_eager_dtype(bias):
    x, weight = [warpfit.quantize(tensor, "fp8") for tensor in layer("cpu")[:2]]
    assert traced(warpfit.linear)(x, weight, bias).dtype == warpfit.linear(x, weight, bias).dtype


def test_autocast():
    x, weight, bias = layer("cpu")
    with torch.autocast("cpu", torch.bfloat16):
        out = traced(warpfit.linear)(x.float(), weight.float(), bias.float())
    assert torch.equal(out, warpfit.linear(x, weight, bias))


def test_compiled_backward_inherits_only():
    compiled = traced(warpfit.linear)
    x, weight, bias = layer("cpu", grad=True)
    with warpfit.only("simt"), pytest.raises(RuntimeError):
        compiled(x, weight, bias)
    with warpfit.only("cpu"):
        out = compiled(x, weight, bias)
    with warpfit.only("simt"):
        out.sum().backward()
    assert_close(bias.grad, torch.full((N,), 5.0))


@pytest.mark.parametrize("quantize", [None, "fp8"])
def test_accelerated_model_compiles_and_exports(quantize):
    model = warpfit.accelerate(torch.nn.Sequential(torch.nn.Linear(8, 6)), force=True, quantize=quantize)
    x = torch.randn(3, 8)
    expected = model(x)
    assert torch.equal(traced(model)(x), expected)
    assert sum(entry.calls for entry in warpfit.report().entries if entry.op == "linear") == 2
    assert_close(torch.export.export(model, (x,), strict=False).module()(x), expected)


def test_deep_gemm_writes_in_place():
    x, weight, _ = layer("cpu")
    a, b = warpfit.quantize(x, "fp8", block=(1, 128)), warpfit.quantize(weight, "fp8")
    d = torch.ones(5, N)
    traced(deep_gemm.fp8_gemm_nt)((a.data, a.scales), (b.data, b.scales), d, d)
    assert_close(d, reference.linear(a, b) + 1)


def test_a_tracer_records_the_call():
    x, weight, bias = layer("cpu")
    graph = make_fx(lambda x: warpfit.linear(x, weight, bias))(torch.zeros_like(x))
    assert torch.equal(graph(x), warpfit.linear(x, weight, bias))


def test_operators_keep_torchs_rules():
    x, weight, bias = layer("cpu", n=8, k=8, dtype=torch.float32, grad=True)
    arguments = (x, None, weight, None, bias, None, None, False, None, torch.float32, False, "")
    assert set(torch.library.opcheck(torch.ops.warpfit.linear.default, arguments).values()) == {"SUCCESS"}
