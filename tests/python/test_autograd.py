from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import reference
import warpfit
from reference import K, N, assert_best_family, assert_close, assert_gradients, exact, families, fp8_exact, layer, randn


def with_residual(function, **options):
    return lambda x, weight, bias, residual: function(x, weight, bias, residual=residual, **options)


@pytest.mark.parametrize(
    ("dtype", "activation", "gated"),
    [
        (torch.bfloat16, None, False),
        (torch.bfloat16, "silu", True),
        (torch.float16, "gelu", True),
        (torch.float32, "gelu", False),
    ],
)
def test_gradients(device, dtype, activation, gated):
    residual = randn(3, 64, N // (1 + gated), device=device, dtype=dtype, grad=True)
    options = {"activation": activation, "gated": gated}
    leaves = (*layer(device, (3, 64), dtype=dtype, grad=True), residual)
    assert_gradients(with_residual(warpfit.linear, **options), with_residual(reference.linear, **options), leaves)
    assert_best_family(device)


@given(
    rows=st.lists(st.integers(1, 5), max_size=2),
    half_n=st.integers(4, 20),
    k=st.integers(4, 40),
    activation=st.sampled_from(list(reference.ACTIVATIONS)),
    gated=st.booleans(),
    trained=st.sets(st.integers(0, 3), min_size=1),
)
@settings(max_examples=40)
def test_gradients_of_any_subset(rows, half_n, k, activation, gated, trained):
    residual = torch.randn(half_n if gated else 2 * half_n)
    tensors = dict(enumerate((*layer("cpu", rows, 2 * half_n, k, torch.float32), residual)))

    def bind(function):
        run = with_residual(function, activation=activation, gated=gated)
        return lambda *leaves: run(*(tensors | dict(zip(trained, leaves, strict=True))).values())

    leaves = [tensors[index].clone().requires_grad_() for index in trained]
    assert_gradients(bind(warpfit.linear), bind(reference.linear), leaves)


def test_gradients_pass_a_quantized_weight(device):
    _, weight, bias = layer(device, grad=True)
    weight = warpfit.quantize(weight, "fp8")
    assert_gradients(
        lambda x, bias: warpfit.linear(x, weight, bias, activation="gelu"),
        lambda x, bias: reference.linear(x, weight, bias, activation="gelu"),
        (fp8_exact(5, K, device=device).requires_grad_(), bias),
    )


def test_bias_gradient_with_both_operands_quantized(device):
    x, weight, bias = layer(device, grad=True)
    x, weight = warpfit.quantize(x, "fp8", block=(1, 128)), warpfit.quantize(weight, "fp8")
    assert_gradients(partial(warpfit.linear, x, weight), partial(reference.linear, x, weight), (bias,))


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_autocast_with_fp32_leaves_and_an_fp32_gradient(device, activation):
    """The float32 residual makes the result, and so the gradient that arrives, float32."""
    tensors = (*layer(device, (3, 64), dtype=torch.float16), randn(3, 64, N, device=device))
    leaves = [tensor.float().requires_grad_() for tensor in tensors]

    def run(x, weight, bias, residual):
        with torch.autocast(device, torch.float16):
            out = warpfit.linear(x, weight, bias, activation=activation, residual=residual)
        assert out.dtype == torch.float32
        return out

    assert_gradients(run, with_residual(reference.linear, activation=activation), leaves, precision=torch.float16)


def test_autocast_without_gradients(device):
    x, weight, bias = layer(device)
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        out = warpfit.linear(x.float(), weight.float(), bias.float())
        assert warpfit.linear(x.float(), warpfit.quantize(weight, "fp8"), bias.float()).dtype == torch.bfloat16
        assert torch.equal(out, warpfit.linear(x, weight.float(), bias))
        assert torch.equal(out, warpfit.linear(x, weight, bias))
    assert torch.equal(out, warpfit.linear(x, weight, bias))


def test_gradient_of_a_sum_and_of_a_result_changed_in_place(device):
    x, weight, bias = layer(device, (3, 64), grad=True)
    warpfit.linear(x, weight, bias).mul_(2).sum().backward()
    warpfit.linear(x, weight, bias).sum().backward()
    assert_close(x.grad, 3 * exact(weight).sum(0).expand_as(x), ulps=2)
    assert_close(bias.grad, torch.full((N,), 3.0 * 192))


def test_no_graph_without_grad_mode():
    with torch.no_grad():
        assert not warpfit.linear(*layer("cpu", grad=True)).requires_grad


def test_changing_a_saved_tensor_is_caught():
    x, weight, bias = layer("cpu", grad=True)
    out = warpfit.linear(x, weight, bias)
    with torch.no_grad():
        weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_checkpointing():
    run = partial(checkpoint, warpfit.linear, activation="gelu", use_reentrant=False)
    assert_gradients(run, partial(reference.linear, activation="gelu"), layer("cpu", grad=True))


def test_other_derivatives_are_refused():
    x, weight, bias = layer("cpu", grad=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(warpfit.linear(x, weight, bias).sum(), x, create_graph=True)
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        warpfit.linear(forward_ad.make_dual(x, torch.ones_like(x)), weight)


def test_backward_inherits_only(device):
    family, other = ("cpu", "simt") if device == "cpu" else ("simt", "cpu")
    x, weight, bias = layer(device, (3, 64), grad=True)
    with warpfit.only(family):
        out = warpfit.linear(x, weight, bias)
    warpfit.reset_report()
    with warpfit.only(other):
        out.sum().backward()
    assert families() == {family}


def test_backward_of_an_unrestricted_forward_is_unrestricted():
    x, weight, bias = layer("cpu", grad=True)
    out = warpfit.linear(x, weight, bias)
    with warpfit.only("simt"):
        out.sum().backward()
    assert_close(bias.grad, torch.full((N,), 5.0))
